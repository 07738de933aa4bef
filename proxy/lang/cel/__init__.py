"""The Common Expression Language, in the dialect of Kubernetes, compiled to Python functions."""
