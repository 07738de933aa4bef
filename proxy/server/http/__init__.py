"""HTTP/1.1 and TLS for the review listener, and the plain port of probes and metrics."""
