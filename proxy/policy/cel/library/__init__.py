"""The CEL functions that fetch."""
