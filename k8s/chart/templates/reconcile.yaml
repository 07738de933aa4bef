{{- if .Values.reconcile.enabled }}
{{- if .Values.sidecar.enabled }}
{{- fail "reconcile.enabled needs a whole installation, and sidecar.enabled is set" }}
{{- end }}
{{- $name := .Values.name }}
{{- $account := printf "%s-reconcile" $name }}
{{- $writes := printf "%s:reconcile-writes" $name }}
{{- $state := printf "%s:reconcile-state" $name }}
{{- $args := list }}
{{- range .Values.reconcile.tenantWrites }}
{{- $args = append $args (printf "--tenant-writes=%s" .) }}
{{- end }}
{{- $args = append $args (printf "--max-deletes=%d" (int .Values.reconcile.maxDeletes)) }}
{{ include "background" (list . "reconcile" $args) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
{{ include "clusterMetadata" (list . $writes) }}
aggregationRule:
  clusterRoleSelectors:
    - matchLabels:
        admission-proxy/aggregate-to-reconcile: "true"
---
{{ include "binding" (list . "ClusterRole" $writes $account) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
{{ include "clusterMetadata" (list . (printf "%s:reconcile-granted" $name)) }}
    admission-proxy/aggregate-to-reconcile: "true"
rules:
  # That role owns the record by which `serve` knows that `reconcile` is installed.
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [clusterroles]
    resourceNames: ["{{ $name }}:reconcile"]
    verbs: [get]
  {{- range .Values.reconcile.rules }}
  - {{ toJson . }}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
{{ include "metadata" (list . $state) }}
rules:
  # The ledger. The chart does not list these Secrets, so that they outlast turning `reconcile` off and on.
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [{{ $name }}-ledger{{ range until 32 }}, {{ $name }}-ledger-{{ . }}{{ end }}]
    verbs: [get, create, patch]
  - apiGroups: [apps]
    resources: [controllerrevisions]
    resourceNames: [{{ $account }}]
    verbs: [create, patch]
  # Notes of DELETE and CONNECT requests.
  - apiGroups: [""]
    resources: [events]
    verbs: [list, watch, delete]
---
{{ include "binding" (list . "Role" $state $account) }}
{{- end }}
