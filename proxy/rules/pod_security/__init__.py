"""The Kubernetes Pod Security Standards."""
