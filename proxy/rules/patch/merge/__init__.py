"""Strategic merge."""
