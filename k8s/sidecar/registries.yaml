# Read by policies.yaml. Its name begins with the sidecar's, so only the sidecar's owners can edit it.
apiVersion: v1
kind: ConfigMap
metadata:
  name: admission-sidecar-registries
data:
  allowed: '["registry.example"]'
