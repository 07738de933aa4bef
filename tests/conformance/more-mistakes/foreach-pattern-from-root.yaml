# The pattern is applied to each container, not to the Pod.
apiVersion: kyverno.io/v1
kind: ClusterPolicy
metadata:
  name: foreach-pattern-from-root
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
      foreach:
      - list: request.object.spec.containers
        pattern:
          =(spec):
            containers:
            - image: "!*:latest"
