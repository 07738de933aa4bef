"""Runs Chainsaw tests against the proxy, on a control plane that has no node."""
