# Every value differs from one of the two.
apiVersion: kyverno.io/v1
kind: ClusterPolicy
metadata:
  name: negations-joined-by-or
spec:
  rules:
  - name: rule
    match:
      any:
      - resources:
          kinds: [Service]
    validate:
      failureAction: Enforce
      message: Not allowed.
      pattern:
        spec:
          type: "!NodePort | !LoadBalancer"
