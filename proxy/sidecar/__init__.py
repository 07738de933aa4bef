"""Running beside another webhook."""
