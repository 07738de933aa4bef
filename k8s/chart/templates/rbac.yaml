{{- /* What each process needs to run policies. */}}
{{- define "policyRules" }}
{{- $classic := list "clusterpolicies" "policies" "policyexceptions" "globalcontextentries" "clustercleanuppolicies" "cleanuppolicies" }}
{{- $cel := list "validatingpolicies" "namespacedvalidatingpolicies" "mutatingpolicies" "namespacedmutatingpolicies" "generatingpolicies" "namespacedgeneratingpolicies" "deletingpolicies" "namespaceddeletingpolicies" "policyexceptions" "imagevalidatingpolicies" "namespacedimagevalidatingpolicies" }}
  {{- range $group, $resources := dict "kyverno.io" $classic "policies.kyverno.io" $cel }}
  - apiGroups: [{{ $group }}]
    resources: [{{ join ", " $resources }}]
    verbs: [get, list, watch]
  - apiGroups: [{{ $group }}]
    resources: [{{ join "/status, " $resources }}/status]
    verbs: [patch]
  {{- end }}
  # For the keys by which an ApplyConfiguration merges a custom resource's lists.
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    verbs: [get]
  # To learn of new kinds without polling.
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    verbs: [list, watch]
  - apiGroups: [apiregistration.k8s.io]
    resources: [apiservices]
    verbs: [list, watch]
  {{- if (.Values.registries).usePullSecrets }}
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get]
  {{- end }}
  # For policies that match on roles.
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [rolebindings, clusterrolebindings]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [namespaces, configmaps, services]
    verbs: [get, list, watch]
  # To tell whether Kyverno runs, and for doctor.
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingwebhookconfigurations, mutatingwebhookconfigurations]
    verbs: [get, list, watch]
  - apiGroups: [apps]
    resources: [deployments]
    verbs: [list, watch]
  # A request to scale does not hold the object that a rule about replicas must judge.
  - apiGroups: [apps]
    resources: [deployments, replicasets, statefulsets]
    verbs: [get]
  - apiGroups: [""]
    resources: [replicationcontrollers]
    verbs: [get]
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [get, list, watch]
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
{{- end }}

{{- if not .Values.sidecar.enabled }}
{{- $name := .Values.name }}
{{- /* The webhooks never match the deletion of a ClusterRole or binding named NAME or NAME:*, so uninstalling works. */}}
apiVersion: v1
kind: ServiceAccount
{{ include "metadata" (list . $name) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
{{ include "clusterMetadata" (list . $name) }}
rules:
  {{- include "policyRules" . }}
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingwebhookconfigurations, mutatingwebhookconfigurations]
    resourceNames: [{{ $name }}]
    verbs: [create, update, patch, delete]
  # This role owns the webhook configurations, so that they are collected with it.
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [clusterroles]
    resourceNames: [{{ $name }}]
    verbs: [get]
---
{{ include "binding" (list . "ClusterRole" $name) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
{{ include "clusterMetadata" (list . (printf "%s:lookups" $name)) }}
aggregationRule:
  clusterRoleSelectors:
    - matchLabels:
        admission-proxy/aggregate-to-lookups: "true"
---
{{ include "binding" (list . "ClusterRole" (printf "%s:lookups" $name)) }}
{{- with concat .Values.lookups.rules .Values.lookups.extraRules }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
{{ include "clusterMetadata" (list $ (printf "%s:common-lookups" $name)) }}
    admission-proxy/aggregate-to-lookups: "true"
rules:
  {{- range . }}
  - {{ toJson . }}
  {{- end }}
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
{{ include "metadata" (list . $name) }}
rules:
  {{- if eq .Values.certificate.source "own" }}
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [{{ $name }}-tls]
    verbs: [get, list, watch, create, update, patch]
  {{- end }}
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [{{ $name }}-switch]
    verbs: [get, list, watch, create, patch]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [{{ $name }}]
    verbs: [get, list, watch, create, update, patch]
  # The last good version of each policy.
  - apiGroups: [apps]
    resources: [controllerrevisions]
    verbs: [get, list, watch, create, delete]
  {{- include "registrySecretsRule" . }}
---
{{ include "binding" (list . "Role" $name) }}
{{- end }}
