# Patterns take wildcards, not regular expressions.
apiVersion: kyverno.io/v1
kind: ClusterPolicy
metadata:
  name: regex-in-pattern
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
          containers:
          - image: "^registry.example.com/.*$"
