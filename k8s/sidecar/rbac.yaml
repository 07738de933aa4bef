apiVersion: v1
kind: ServiceAccount
metadata:
  name: admission-sidecar
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: admission-sidecar
rules:
  # What the policies look up. With list and watch, repeated reads come from memory.
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [get, list, watch]
  # In a Role this grants the Role's own Namespace alone: for namespace selectors and namespaceObject.
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: admission-sidecar
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: admission-sidecar
subjects:
  - kind: ServiceAccount
    name: admission-sidecar
