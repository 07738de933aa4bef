"""The `serve` process: its settings, its parts joined together, and its life cycle."""
