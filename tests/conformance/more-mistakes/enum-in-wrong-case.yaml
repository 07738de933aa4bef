# The value is LoadBalancer.
apiVersion: kyverno.io/v1
kind: ClusterPolicy
metadata:
  name: enum-in-wrong-case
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
          type: "!Loadbalancer"
