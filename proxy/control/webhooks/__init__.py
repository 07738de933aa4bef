"""Our webhook configurations, from the rules' needs to the stored objects."""
