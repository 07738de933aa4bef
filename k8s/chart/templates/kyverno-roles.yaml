{{- /* ClusterRoles that were labelled for one of Kyverno's controllers go to the process of ours that does its job. */}}
{{- if and .Values.rbac.kyvernoLabels (not .Values.sidecar.enabled) }}
{{- $name := .Values.name }}
{{- range $command, $controllers := dict "serve" (list "admission") "scan" (list "reports") "reconcile" (list "background" "cleanup") }}
{{- if or (eq $command "serve") (dig $command "enabled" false $.Values.AsMap) }}
{{- $role := printf "%s:%s-from-kyverno" $name $command }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
{{ include "clusterMetadata" (list $ $role) }}
aggregationRule:
  clusterRoleSelectors:
    {{- range $controllers }}
    - matchLabels:
        rbac.kyverno.io/aggregate-to-{{ . }}-controller: "true"
    {{- end }}
---
{{ include "binding" (list $ "ClusterRole" $role (eq $command "serve" | ternary $name (printf "%s-%s" $name $command))) }}
{{- end }}
{{- end }}
{{- end }}
