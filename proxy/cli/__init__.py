"""Commands, settings and all wiring."""
