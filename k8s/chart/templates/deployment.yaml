{{- if not .Values.sidecar.enabled }}
{{- $name := .Values.name }}
{{- $source := .Values.certificate.source }}
{{- $replicas := .Values.replicas }}
{{- if .Values.autoscaling.enabled }}
{{- /* An upgrade keeps the number that the autoscaler chose. */}}
{{- $replicas = lookup "apps/v1" "Deployment" .Release.Namespace $name | dig "spec" "replicas" 0 | default $replicas }}
{{- end }}
{{- $storage := include "policyStorage" . | fromJson }}
{{- $volumes := $storage.volumes }}
{{- $mounts := $storage.mounts }}
{{- if ne $source "own" }}
{{- $secret := printf "%s-serving" $name }}
{{- if eq $source "secret" }}
{{- $secret = required "certificate.secretName is required with certificate.source=secret" .Values.certificate.secretName }}
{{- end }}
{{- $volumes = append $volumes (dict "name" "tls" "secret" (dict "secretName" $secret)) }}
{{- $mounts = append $mounts (dict "name" "tls" "mountPath" "/etc/admission-proxy/tls" "readOnly" true) }}
{{- end }}
apiVersion: apps/v1
kind: Deployment
{{ include "metadata" (list . $name) }}
spec:
  replicas: {{ $replicas }}
  strategy:
    {{- if .Values.hostNetwork }}
    # A new Pod cannot share a node's ports with an old one.
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
    {{- else }}
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
    {{- end }}
  selector:
    matchLabels:
      {{- include "selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- merge (include "selector" . | fromYaml) (default dict .Values.podLabels) | toYaml | nindent 8 }}
      {{- with .Values.podAnnotations }}
      annotations: {{ toJson . }}
      {{- end }}
    spec:
      {{- include "pod" . | nindent 6 }}
      terminationGracePeriodSeconds: 45
      {{- if .Values.hostNetwork }}
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      {{- end }}
      {{- with .Values.affinity }}
      affinity: {{ toJson . }}
      {{- end }}
      topologySpreadConstraints:
        {{- range list "kubernetes.io/hostname" "topology.kubernetes.io/zone" }}
        - topologyKey: {{ . }}
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "selector" $ | nindent 14 }}
        {{- end }}
      containers:
        - {{ include "container" . | indent 10 | trim }}
          args:
            - serve
            - --register
            - --install-name={{ $name }}
            - --listen=:{{ include "webhookPort" . }}
            - --metrics-listen=:{{ .Values.ports.metrics }}
            - --shutdown-delay=5s
            {{- if ne $source "own" }}
            - --tls-cert=/etc/admission-proxy/tls/tls.crt
            - --tls-key=/etc/admission-proxy/tls/tls.key
            - --webhook-ca=/etc/admission-proxy/tls/ca.crt
            {{- end }}
            {{- if eq $source "cert-manager" }}
            - --inject-ca-from={{ .Release.Namespace }}/{{ $name }}
            {{- end }}
            {{- if .Values.shadow }}
            - --shadow
            {{- end }}
            {{- include "policyArgs" . | trim | nindent 12 }}
            {{- range .Values.extraArgs }}
            - {{ quote . }}
            {{- end }}
          ports:
            - {name: webhook, containerPort: {{ include "webhookPort" . }}}
            - {name: metrics, containerPort: {{ .Values.ports.metrics }}}
          {{- include "probes" . | nindent 10 }}
          {{- with $mounts }}
          volumeMounts: {{ toJson . }}
          {{- end }}
      {{- with $volumes }}
      volumes: {{ toJson . }}
      {{- end }}
{{- end }}
