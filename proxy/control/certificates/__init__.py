"""Our own serving certificate."""
