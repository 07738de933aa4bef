# This is one name, which no namespace can have.
apiVersion: kyverno.io/v1
kind: ClusterPolicy
metadata:
  name: namespaces-with-commas
spec:
  rules:
  - name: rule
    match:
      any:
      - resources:
          kinds: [Pod]
          namespaces:
          - prod,staging
    validate:
      failureAction: Enforce
      message: Not allowed.
      pattern:
        metadata:
          labels:
            team: "?*"
