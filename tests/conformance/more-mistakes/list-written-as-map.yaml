# containers is a list.
apiVersion: kyverno.io/v1
kind: ClusterPolicy
metadata:
  name: list-written-as-map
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
            image: "!*:latest"
