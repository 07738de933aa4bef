# A label is text, and never equals true.
apiVersion: policies.kyverno.io/v1
kind: ValidatingPolicy
metadata:
  name: cel-label-against-boolean
spec:
  matchConstraints:
    resourceRules:
    - apiGroups: [""]
      apiVersions: [v1]
      operations: [CREATE, UPDATE]
      resources: [pods]
  validationActions: [Deny]
  validations:
  - expression: "!has(object.metadata.labels) || !('debug' in object.metadata.labels) || object.metadata.labels['debug'] != true"
