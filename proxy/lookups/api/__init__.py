"""Reads of the API server: live, or from memory that watches keep current."""
