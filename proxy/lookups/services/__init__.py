"""Lookups that call a service."""
