"""Reviews of objects from files or from a cluster's storage, with no webhook."""
