# The two entries are alternatives, so every Pod is excluded.
apiVersion: kyverno.io/v1
kind: ClusterPolicy
metadata:
  name: exclude-swallows-match
spec:
  rules:
  - name: rule
    match:
      any:
      - resources:
          kinds: [Pod]
    exclude:
      any:
      - resources:
          kinds: [Pod]
      - resources:
          namespaces: [monitoring]
    validate:
      failureAction: Enforce
      message: Not allowed.
      pattern:
        metadata:
          labels:
            team: "?*"
