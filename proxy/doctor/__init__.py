"""The audit of webhook configurations."""
