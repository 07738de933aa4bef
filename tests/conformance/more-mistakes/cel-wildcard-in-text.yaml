# CEL compares text exactly.
apiVersion: policies.kyverno.io/v1
kind: ValidatingPolicy
metadata:
  name: cel-wildcard-in-text
spec:
  matchConstraints:
    resourceRules:
    - apiGroups: [""]
      apiVersions: [v1]
      operations: [CREATE, UPDATE]
      resources: [pods]
  validationActions: [Deny]
  validations:
  - expression: "object.spec.containers.all(c, !c.image.endsWith('*:latest'))"
