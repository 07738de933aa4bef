"""The audit of webhook configurations, ours or anyone else's."""
