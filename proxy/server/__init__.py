"""HTTPS, AdmissionReview in and out, probes, metrics and the sidecar's two hops."""
