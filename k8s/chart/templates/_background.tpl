{{- /*
A process that works in the background, with its own account, Lease and NetworkPolicy: (list $ COMMAND ARGS).

The values under COMMAND give its `resources` and `extraArgs`. Its account NAME-COMMAND may read what `serve` reads, and
write policy status and Events. "binding" grants it more.
*/}}
{{- define "background" -}}
{{- $root := first . }}
{{- $command := index . 1 }}
{{- $args := last . }}
{{- $values := $root.Values }}
{{- $own := get $values $command }}
{{- $name := printf "%s-%s" $values.name $command }}
{{- $role := printf "%s:%s" $values.name $command }}
{{- $selector := merge (dict "app.kubernetes.io/component" $command) (include "labels" $root | fromYaml) -}}
apiVersion: v1
kind: ServiceAccount
{{ include "metadata" (list $root $name) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
{{ include "clusterMetadata" (list $root $role) }}
rules:
  {{- include "policyRules" $root }}
---
{{ include "binding" (list $root "ClusterRole" $role $name) }}
---
{{ include "binding" (list $root "ClusterRole" (printf "%s:lookups" $values.name) $name (printf "%s-lookups" $role)) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
{{ include "metadata" (list $root $name) }}
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [{{ $name }}]
    verbs: [get, list, watch, create, update]
  # The last good version of each policy.
  - apiGroups: [apps]
    resources: [controllerrevisions]
    verbs: [get, list, watch]
  {{- include "registrySecretsRule" $root }}
---
{{ include "binding" (list $root "Role" $name $name) }}
---
apiVersion: coordination.k8s.io/v1
kind: Lease
{{ include "metadata" (list $root $name) }}
---
apiVersion: apps/v1
kind: Deployment
{{ include "metadata" (list $root $name) }}
spec:
  replicas: 1
  selector:
    matchLabels:
      {{- toYaml $selector | nindent 6 }}
  template:
    metadata:
      labels:
        {{- merge (deepCopy $selector) (default dict $values.podLabels) | toYaml | nindent 8 }}
      {{- with $values.podAnnotations }}
      annotations: {{ toJson . }}
      {{- end }}
    spec:
      {{- $scope := dict "Chart" $root.Chart "Values" (mergeOverwrite (omit $values "resources" | deepCopy) (dict "name" $name "resources" $own.resources)) }}
      {{- include "pod" $scope | nindent 6 }}
      {{- with $values.affinity.nodeAffinity }}
      affinity: {{ toJson (dict "nodeAffinity" .) }}
      {{- end }}
      containers:
        - {{ include "container" $scope | indent 10 | trim }}
          args:
            - {{ $command }}
            - --install-name={{ $values.name }}
            - --metrics-listen=:{{ $values.ports.metrics }}
            {{- include "policyArgs" $root | trim | nindent 12 }}
            {{- range concat $args $own.extraArgs }}
            - {{ quote . }}
            {{- end }}
          ports:
            - {name: metrics, containerPort: {{ $values.ports.metrics }}}
          {{- include "probes" $root | nindent 10 }}
          {{- $storage := include "policyStorage" $root | fromJson }}
          volumeMounts: {{ toJson $storage.mounts }}
      volumes: {{ toJson $storage.volumes }}
---
# For metrics alone.
apiVersion: v1
kind: Service
{{ include "metadata" (list $root $name) }}
spec:
  clusterIP: None
  selector:
    {{- toYaml $selector | nindent 4 }}
  ports:
    - {name: metrics, port: 8080, targetPort: metrics}
{{- with $values.networkPolicy }}
{{- if .enabled }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
{{ include "metadata" (list $root $name) }}
spec:
  podSelector:
    matchLabels:
      {{- toYaml $selector | nindent 6 }}
  policyTypes: [Ingress{{ if .egress }}, Egress{{ end }}]
  {{- with .metricsFrom }}
  ingress:
    - ports: [{port: {{ $values.ports.metrics }}, protocol: TCP}]
      from: {{ toJson . }}
  {{- end }}
  {{- with .egress }}
  egress: {{ toJson . }}
  {{- end }}
{{- end }}
{{- end }}
{{- end }}
