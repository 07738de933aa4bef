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

{{- /*
A binding of a role to a ServiceAccount of ours: (list $ KIND ROLE [ACCOUNT [NAME]]). The account is the webhook's unless
it is given, and the binding is named after the role.
*/}}
{{- define "binding" -}}
{{- $root := first . -}}
{{- $role := index . 2 -}}
{{- $given := concat . (list "" "") -}}
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ index . 1 }}Binding
{{ include (eq (index . 1) "Role" | ternary "metadata" "clusterMetadata") (list $root (index $given 4 | default $role)) }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ index . 1 }}
  name: {{ $role }}
subjects:
  - kind: ServiceAccount
    name: {{ index $given 3 | default $root.Values.name }}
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
{{- /* Helm reads a tag of digits as a float, from a file or a past release, and would print 2.0270104e+07. */ -}}
{{- $tag := ternary (int64 $image.tag) $image.tag (kindIs "float64" $image.tag) -}}
name: admission-proxy
image: {{ $image.repository }}{{ with $image.digest }}@{{ . }}{{ else }}:{{ $tag | default .Chart.AppVersion }}{{ end }}
imagePullPolicy: {{ $image.pullPolicy }}
terminationMessagePolicy: FallbackToLogsOnError
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
resources:
  {{- toYaml .Values.resources | nindent 2 }}
{{- end }}

{{- /* The flags that decide what policies do, which every process must have alike. */}}
{{- define "policyArgs" -}}
{{- range .Values.exceptionNamespaces }}
- {{ printf "--exception-namespace=%s" . | quote }}
{{- end }}
{{- range $key, $flag := dict "namespaces" "exclude-namespace" "users" "exclude-user" "groups" "exclude-group" "resourceFilters" "resource-filter" }}
{{- range get $.Values.exclude $key }}
- {{ printf "--%s=%s" $flag . | quote }}
{{- end }}
{{- end }}
{{- with .Values.policySelector }}
- {{ printf "--policy-selector=%s" . | quote }}
{{- end }}
{{- range .Values.allowEgress }}
- {{ printf "--allow-egress=%s" . | quote }}
{{- end }}
{{- /* With --reuse-values, a release that is older than these values has none of them. */}}
{{- with .Values.registries }}
{{- if .credentialsSecret }}
- --registry-credentials=/etc/admission-proxy/registries/.dockerconfigjson
{{- end }}
{{- if .usePullSecrets }}
- --use-pull-secrets
{{- end }}
{{- if .trustedRootConfigMap }}
- --trusted-root=/etc/admission-proxy/sigstore/trusted_root.json
{{- end }}
{{- with .tufMirror }}
- {{ printf "--tuf-mirror=%s" . | quote }}
{{- end }}
{{- end }}
{{- end }}

{{- /* The `volumes` and `mounts` of each process that runs policies, as JSON. TUF needs a folder to write in. */}}
{{- define "policyStorage" }}
{{- $volumes := append .Values.extraVolumes (dict "name" "tuf" "emptyDir" (dict "medium" "Memory" "sizeLimit" "16Mi")) }}
{{- $mounts := append .Values.extraVolumeMounts (dict "name" "tuf" "mountPath" "/var/tmp") }}
{{- with (.Values.registries).credentialsSecret }}
{{- $volumes = append $volumes (dict "name" "registries" "secret" (dict "secretName" .)) }}
{{- $mounts = append $mounts (dict "name" "registries" "mountPath" "/etc/admission-proxy/registries" "readOnly" true) }}
{{- end }}
{{- with (.Values.registries).trustedRootConfigMap }}
{{- $volumes = append $volumes (dict "name" "sigstore" "configMap" (dict "name" .)) }}
{{- $mounts = append $mounts (dict "name" "sigstore" "mountPath" "/etc/admission-proxy/sigstore" "readOnly" true) }}
{{- end }}
{{- toJson (dict "volumes" $volumes "mounts" $mounts) }}
{{- end }}

{{- /* A rule of the Role in our own namespace. */}}
{{- define "registrySecretsRule" }}
  {{- with (.Values.registries).policySecrets }}
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: {{ toJson . }}
    verbs: [get]
  {{- end }}
{{- end }}

{{- define "probes" -}}
startupProbe:
  httpGet: {path: /healthz, port: metrics}
  periodSeconds: 1
  failureThreshold: 120
readinessProbe:
  httpGet: {path: /readyz, port: metrics}
  periodSeconds: 2
  timeoutSeconds: 2
livenessProbe:
  httpGet: {path: /healthz, port: metrics}
  timeoutSeconds: 5
  failureThreshold: 6
{{- end }}

{{- /* On the node's network 10250 is the kubelet's. An upgrade keeps 8443, since a firewall may have been opened for it. */}}
{{- define "webhookPort" -}}
{{- $port := int .Values.ports.webhook }}
{{- if and .Values.hostNetwork (eq $port 10250) }}
{{- fail "ports.webhook cannot be 10250 with hostNetwork, since the kubelet listens there" }}
{{- end }}
{{- $needsOld := .Values.hostNetwork }}
{{- range lookup "apps/v1" "Deployment" .Release.Namespace .Values.name | dig "spec" "template" "spec" "containers" list }}
{{- $needsOld = or $needsOld (has "--listen=:8443" .args) }}
{{- end }}
{{- $port | default ($needsOld | ternary 8443 10250) }}
{{- end }}
