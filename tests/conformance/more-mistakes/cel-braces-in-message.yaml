# A CEL policy's message is plain text.
apiVersion: policies.kyverno.io/v1
kind: ValidatingPolicy
metadata:
  name: cel-braces-in-message
spec:
  matchConstraints:
    resourceRules:
    - apiGroups: [""]
      apiVersions: [v1]
      operations: [CREATE, UPDATE]
      resources: [pods]
  validationActions: [Deny]
  validations:
  - expression: has(object.metadata.labels)
    message: "Pod {{ request.object.metadata.name }} needs labels."
