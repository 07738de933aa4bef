"""Answers about images: a registry client on the guarded HTTP client, and the checks of what it finds."""
