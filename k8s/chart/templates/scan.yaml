{{- if and .Values.scan.enabled (not .Values.sidecar.enabled) }}
{{- $name := .Values.name }}
{{- $account := printf "%s-scan" $name }}
{{- $args := list (printf "--report-format=%s" .Values.scan.format) (printf "--scan-interval=%s" .Values.scan.interval) }}
{{- if .Values.scan.passes }}
{{- $args = append $args "--report-passes" }}
{{- end }}
{{ include "background" (list . "scan" $args) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
{{ include "clusterMetadata" (list . (printf "%s:reports" $name)) }}
rules:
  # Both formats, so that a change of format leaves none of our reports behind.
  - apiGroups: [wgpolicyk8s.io]
    resources: [policyreports, clusterpolicyreports]
    verbs: [get, list, watch, create, update, delete]
  - apiGroups: [openreports.io]
    resources: [reports, clusterreports]
    verbs: [get, list, watch, create, update, delete]
  {{- range .Values.scan.rules }}
  - {{ toJson . }}
  {{- end }}
---
{{ include "binding" (list . "ClusterRole" (printf "%s:reports" $name) $account) }}
---
# The built-in role reads most namespaced kinds, and the custom resources that add themselves to it, but no Secret.
{{ include "binding" (list . "ClusterRole" "view" $account (printf "%s:scan-view" $name)) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
{{ include "metadata" (list . (printf "%s-findings" $name)) }}
rules:
  # The webhook tells of the violations that no scan could find.
  - apiGroups: [""]
    resources: [events]
    verbs: [list, watch]
---
{{ include "binding" (list . "Role" (printf "%s-findings" $name) $account) }}
{{- end }}
