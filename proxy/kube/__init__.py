"""The Kubernetes API: client, watch and discovery."""
