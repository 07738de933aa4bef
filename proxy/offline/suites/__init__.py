"""Kyverno's test files."""
