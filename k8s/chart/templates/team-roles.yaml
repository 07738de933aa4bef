{{- /* What the built-in admin, edit and view roles may do with policies. Exceptions excuse anything, so none writes those. */}}
{{- if and .Values.rbac.aggregateToTeams (not .Values.sidecar.enabled) }}
{{- $classic := "policies, clusterpolicies, cleanuppolicies, clustercleanuppolicies" }}
{{- $cel := "namespacedvalidatingpolicies, namespacedmutatingpolicies, namespacedimagevalidatingpolicies, namespacedgeneratingpolicies, namespaceddeletingpolicies" }}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
{{ include "clusterMetadata" (list . (printf "%s:admin" .Values.name)) }}
    rbac.authorization.k8s.io/aggregate-to-admin: "true"
rules:
  - apiGroups: [kyverno.io]
    resources: [{{ $classic }}]
    verbs: [create, update, patch, delete]
  - apiGroups: [policies.kyverno.io]
    resources: [{{ $cel }}]
    verbs: [create, update, patch, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
{{ include "clusterMetadata" (list . (printf "%s:view" .Values.name)) }}
    {{- range list "admin" "edit" "view" }}
    rbac.authorization.k8s.io/aggregate-to-{{ . }}: "true"
    {{- end }}
rules:
  - apiGroups: [kyverno.io]
    resources: [{{ $classic }}]
    verbs: [get, list, watch]
  - apiGroups: [policies.kyverno.io]
    resources: [{{ $cel }}]
    verbs: [get, list, watch]
  - apiGroups: [wgpolicyk8s.io]
    resources: [policyreports, clusterpolicyreports]
    verbs: [get, list, watch]
  - apiGroups: [openreports.io]
    resources: [reports, clusterreports]
    verbs: [get, list, watch]
{{- end }}
