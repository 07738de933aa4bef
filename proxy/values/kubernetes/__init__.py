"""Kubernetes' own value types and tables."""
