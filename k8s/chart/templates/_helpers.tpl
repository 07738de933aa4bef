{{- define "labels" -}}
app.kubernetes.io/name: admission-proxy
app.kubernetes.io/instance: {{ .Values.name }}
{{- end }}

{{- define "selector" -}}
{{ include "labels" . }}
app.kubernetes.io/component: webhook
{{- end }}

{{- /* The metadata of an object: (list $ NAME). */}}
{{- define "clusterMetadata" -}}
metadata:
  name: {{ index . 1 }}
  labels:
    {{- include "labels" (first .) | nindent 4 }}
{{- end }}

{{- define "metadata" -}}
{{ include "clusterMetadata" . }}
  namespace: {{ (first .).Release.Namespace | quote }}
{{- end }}

{{- /* A binding to our ServiceAccount of the role with the same name: (list $ KIND NAME). */}}
{{- define "binding" -}}
{{- $root := first . -}}
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ index . 1 }}Binding
{{ include (eq (index . 1) "Role" | ternary "metadata" "clusterMetadata") (list $root (last .)) }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ index . 1 }}
  name: {{ last . }}
subjects:
  - kind: ServiceAccount
    name: {{ $root.Values.name }}
    namespace: {{ $root.Release.Namespace | quote }}
{{- end }}

{{- /* What the replicas and the uninstall Job have in common. */}}
{{- define "pod" -}}
serviceAccountName: {{ .Values.name }}
enableServiceLinks: false
securityContext:
  runAsNonRoot: true
  seccompProfile: {type: RuntimeDefault}
{{- with .Values.image.pullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ quote . }}
  {{- end }}
{{- end }}
{{- range $key, $value := pick .Values "priorityClassName" "nodeSelector" "tolerations" }}
{{- if $value }}
{{ $key }}: {{ toJson $value }}
{{- end }}
{{- end }}
{{- end }}

{{- define "container" -}}
{{- $image := .Values.image -}}
name: admission-proxy
image: {{ $image.repository }}{{ with $image.digest }}@{{ . }}{{ else }}:{{ $image.tag | default .Chart.AppVersion }}{{ end }}
imagePullPolicy: {{ $image.pullPolicy }}
terminationMessagePolicy: FallbackToLogsOnError
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
resources:
  {{- toYaml .Values.resources | nindent 2 }}
{{- end }}
