"""Changing an object."""
