# Lets every user of the cluster read the cluster-wide policies that can deny or change their objects.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: policy-readers
rules:
  - apiGroups: [kyverno.io]
    resources: [clusterpolicies]
    verbs: [get, list]
  - apiGroups: [policies.kyverno.io]
    resources: [validatingpolicies, mutatingpolicies, imagevalidatingpolicies]
    verbs: [get, list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: policy-readers
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: policy-readers}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "system:authenticated"}
