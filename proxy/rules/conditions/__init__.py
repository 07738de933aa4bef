"""Conditions and their operators."""
