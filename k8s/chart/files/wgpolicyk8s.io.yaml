# Made by `make manifests`. Small CRDs under Kyverno's names, for a cluster that lacks them.
# Use `kubectl create`, which leaves existing ones alone. `apply` replaces Kyverno's; `delete` deletes every policy.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: policyreports.wgpolicyk8s.io}
spec:
  group: wgpolicyk8s.io
  scope: Namespaced
  names:
    kind: PolicyReport
    plural: policyreports
    shortNames: [polr]
  versions:
  - name: v1alpha2
    served: true
    storage: true
    schema:
      openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}
    additionalPrinterColumns:
    - {name: Kind, type: string, jsonPath: .scope.kind}
    - {name: Subject, type: string, jsonPath: .scope.name}
    - {name: Pass, type: integer, jsonPath: .summary.pass}
    - {name: Fail, type: integer, jsonPath: .summary.fail}
    - {name: Warn, type: integer, jsonPath: .summary.warn}
    - {name: Error, type: integer, jsonPath: .summary.error}
    - {name: Skip, type: integer, jsonPath: .summary.skip}
    - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: clusterpolicyreports.wgpolicyk8s.io}
spec:
  group: wgpolicyk8s.io
  scope: Cluster
  names:
    kind: ClusterPolicyReport
    plural: clusterpolicyreports
    shortNames: [cpolr]
  versions:
  - name: v1alpha2
    served: true
    storage: true
    schema:
      openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}
    additionalPrinterColumns:
    - {name: Kind, type: string, jsonPath: .scope.kind}
    - {name: Subject, type: string, jsonPath: .scope.name}
    - {name: Pass, type: integer, jsonPath: .summary.pass}
    - {name: Fail, type: integer, jsonPath: .summary.fail}
    - {name: Warn, type: integer, jsonPath: .summary.warn}
    - {name: Error, type: integer, jsonPath: .summary.error}
    - {name: Skip, type: integer, jsonPath: .summary.skip}
    - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
