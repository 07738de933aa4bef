"""The webhook's endpoints, and the queue, limits and logs around each review."""
