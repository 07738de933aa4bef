# A condition with nothing beside it demands nothing.
apiVersion: kyverno.io/v1
kind: ClusterPolicy
metadata:
  name: only-conditional-anchors
spec:
  rules:
  - name: rule
    match:
      any:
      - resources:
          kinds: [Pod]
    validate:
      failureAction: Enforce
      message: Not allowed.
      pattern:
        spec:
          (hostNetwork): false
