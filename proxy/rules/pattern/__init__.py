"""Validation patterns."""
