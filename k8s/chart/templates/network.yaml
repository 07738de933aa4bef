{{- if not .Values.sidecar.enabled }}
apiVersion: v1
kind: Service
{{ include "metadata" (list . .Values.name) }}
spec:
  selector:
    {{- include "selector" . | nindent 4 }}
  ports:
    - {name: webhook, port: 443, targetPort: webhook}
    - {name: metrics, port: 8080, targetPort: metrics}
{{- with .Values.networkPolicy }}
{{- if .enabled }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
{{ include "metadata" (list $ $.Values.name) }}
spec:
  podSelector:
    matchLabels:
      {{- include "selector" $ | nindent 6 }}
  policyTypes: [Ingress{{ if .egress }}, Egress{{ end }}]
  ingress:
    {{- $port := include "webhookPort" $ }}
    # The name keeps the old Pods open while the port changes. Some network plugins know only numbers.
    - ports: [{port: {{ $port }}, protocol: TCP}, {port: webhook, protocol: TCP}{{ if eq $port "10250" }}, {port: 8443, protocol: TCP}{{ end }}]
      {{- with .webhookFrom }}
      from: {{ toJson . }}
      {{- end }}
    {{- with .metricsFrom }}
    - ports: [{port: {{ $.Values.ports.metrics }}, protocol: TCP}]
      from: {{ toJson . }}
    {{- end }}
  {{- with .egress }}
  egress: {{ toJson . }}
  {{- end }}
{{- end }}
{{- end }}
{{- if .Values.serviceMonitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ .Values.name }}
  namespace: {{ quote .Release.Namespace }}
  labels: {{ merge (include "labels" . | fromYaml) .Values.serviceMonitor.labels | toJson }}
spec:
  selector:
    matchLabels:
      {{- include "labels" . | nindent 6 }}
  endpoints:
    - port: metrics
      # Otherwise the Operator's own `endpoint` label replaces ours.
      honorLabels: true
{{- end }}
{{- end }}
