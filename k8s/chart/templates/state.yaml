{{- if not .Values.sidecar.enabled }}
{{- /* The proxy fills these. They are listed so that they go with it, and are empty so that nothing sees a drift. */}}
{{- if eq .Values.certificate.source "own" }}
---
apiVersion: v1
kind: Secret
{{ include "metadata" (list . (printf "%s-tls" .Values.name)) }}
{{- end }}
---
apiVersion: v1
kind: ConfigMap
{{ include "metadata" (list . (printf "%s-switch" .Values.name)) }}
---
apiVersion: coordination.k8s.io/v1
kind: Lease
{{ include "metadata" (list . .Values.name) }}
{{- range list "Mutating" "Validating" }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: {{ . }}WebhookConfiguration
{{ include "clusterMetadata" (list $ $.Values.name) }}
{{- end }}
{{- end }}
