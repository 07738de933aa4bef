# A Deployment keeps this under spec.template.spec.
apiVersion: policies.kyverno.io/v1
kind: MutatingPolicy
metadata:
  name: cel-mutation-at-wrong-depth
spec:
  matchConstraints:
    resourceRules:
    - apiGroups: [apps]
      apiVersions: [v1]
      operations: [CREATE, UPDATE]
      resources: [deployments]
  mutations:
  - patchType: ApplyConfiguration
    applyConfiguration:
      expression: "Object{spec: Object.spec{automountServiceAccountToken: false}}"
