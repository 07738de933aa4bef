"""The token in our webhooks' paths, by which a replica knows that its caller is the API server."""
