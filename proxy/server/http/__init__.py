"""HTTP/1.1 and TLS for the review listener."""
