"""Settings, each defined once as a flag and as a key of the settings file."""
