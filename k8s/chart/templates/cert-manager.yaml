{{- if not .Values.sidecar.enabled }}
{{- if eq .Values.certificate.source "cert-manager" }}
{{- $name := .Values.name }}
{{- $ca := printf "%s-ca" $name }}
{{- if not .Values.certificate.issuerRef }}
{{- /* A lasting CA, since a self-signed certificate would be distrusted for a moment at each renewal. */}}
---
apiVersion: cert-manager.io/v1
kind: Issuer
{{ include "metadata" (list . (printf "%s-self-signed" $name)) }}
spec:
  selfSigned: {}
---
apiVersion: cert-manager.io/v1
kind: Certificate
{{ include "metadata" (list . $ca) }}
spec:
  isCA: true
  commonName: {{ $ca }}
  secretName: {{ $ca }}
  duration: 87600h
  privateKey: {algorithm: ECDSA, rotationPolicy: Never}
  issuerRef: {name: {{ $name }}-self-signed}
---
apiVersion: cert-manager.io/v1
kind: Issuer
{{ include "metadata" (list . $ca) }}
spec:
  ca: {secretName: {{ $ca }}}
{{- end }}
---
apiVersion: cert-manager.io/v1
kind: Certificate
{{ include "metadata" (list . $name) }}
spec:
  secretName: {{ $name }}-serving
  dnsNames: [{{ $name }}.{{ .Release.Namespace }}.svc]
  privateKey: {algorithm: ECDSA}
  issuerRef: {{ .Values.certificate.issuerRef | default (dict "name" $ca) | toJson }}
{{- end }}
{{- end }}
