"""The answers to what rules fetch, and their caches."""
