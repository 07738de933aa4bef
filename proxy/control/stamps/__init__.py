"""What `serve` knows of a request and `reconcile` needs later, signed so that no one else can say it."""
