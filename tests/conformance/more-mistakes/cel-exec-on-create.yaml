# An exec is a CONNECT.
apiVersion: policies.kyverno.io/v1
kind: ValidatingPolicy
metadata:
  name: cel-exec-on-create
spec:
  matchConstraints:
    resourceRules:
    - apiGroups: [""]
      apiVersions: [v1]
      operations: [CREATE]
      resources: [pods/exec]
  validationActions: [Deny]
  validations:
  - expression: "request.namespace != 'prod'"
