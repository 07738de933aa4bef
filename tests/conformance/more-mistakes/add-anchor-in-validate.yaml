# +() belongs to mutation.
apiVersion: kyverno.io/v1
kind: ClusterPolicy
metadata:
  name: add-anchor-in-validate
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
          +(hostNetwork): false
