"""Policy sources and everything that the proxy keeps up to date in a cluster."""
