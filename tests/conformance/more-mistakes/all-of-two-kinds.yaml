# Nothing is both a Service and an Ingress.
apiVersion: kyverno.io/v1
kind: ClusterPolicy
metadata:
  name: all-of-two-kinds
spec:
  rules:
  - name: rule
    match:
      all:
      - resources:
          kinds: [Service]
      - resources:
          kinds: [Ingress]
    validate:
      failureAction: Enforce
      message: Not allowed.
      pattern:
        metadata:
          labels:
            team: "?*"
