"""What `--register` writes to the cluster: webhooks, certificates, status and Events."""
