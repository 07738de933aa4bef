{{- if not .Values.sidecar.enabled }}
{{- /* Helm may delete the webhook configurations while replicas still run, and those would put them back. */}}
apiVersion: batch/v1
kind: Job
{{ include "metadata" (list . (printf "%s-unregister" .Values.name)) }}
  annotations:
    helm.sh/hook: pre-delete
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec:
  backoffLimit: 2
  activeDeadlineSeconds: 120
  ttlSecondsAfterFinished: 3600
  template:
    metadata:
      labels:
        {{- merge (dict "app.kubernetes.io/component" "unregister") (include "labels" . | fromYaml) (default dict .Values.podLabels) | toYaml | nindent 8 }}
      {{- with .Values.podAnnotations }}
      annotations: {{ toJson . }}
      {{- end }}
    spec:
      {{- include "pod" . | nindent 6 }}
      restartPolicy: Never
      containers:
        - {{ include "container" . | indent 10 | trim }}
          args: [unregister, --install-name={{ .Values.name }}]
{{- end }}
