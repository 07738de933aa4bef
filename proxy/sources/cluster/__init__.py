"""Policy objects that are stored in the cluster."""
