{{- /* A namespace's admin cannot grant a right that the built-in role lacks, so it comes with the webhook. */}}
{{- if .Values.sidecar.enabled }}
{{- $name := printf "%s-policies" .Values.sidecar.name }}
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
rules:
  - apiGroups: [kyverno.io]
    resources: [policies]
    verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: {{ $name }}
subjects:
  - kind: ServiceAccount
    name: {{ .Values.sidecar.name }}
    namespace: {{ .Release.Namespace | quote }}
{{- end }}
