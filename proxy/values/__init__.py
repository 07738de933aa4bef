"""Plain values: wildcards, quantities, durations, selectors, images and YAML."""
