{{- /*
Creates the CRDs of policies and reports that the cluster lacks, and touches no other.

They are not in crds/, because Helm 4 applies that folder over what exists, and so would replace Kyverno's. They are
hooks, because those are no part of the release, so no upgrade, rollback or uninstall deletes them. Rendering without a
cluster (helm template, Argo CD) cannot tell what exists, and gives none.
*/}}
{{- if and .Values.crds.create (not .Values.sidecar.enabled) (lookup "v1" "Namespace" "" "kube-system") }}
{{- $definitions := .Files.Get "files/crds.yaml" | splitList "\n---\n" }}
{{- if .Values.scan.enabled }}
{{- $definitions = printf "files/%s.yaml" .Values.scan.format | .Files.Get | splitList "\n---\n" | concat $definitions }}
{{- end }}
{{- range $definitions }}
{{- $crd := fromYaml . }}
{{- if not (lookup $crd.apiVersion $crd.kind "" $crd.metadata.name) }}
{{- $_ := set $crd.metadata "annotations" (dict "helm.sh/hook" "pre-install,pre-upgrade") }}
---
{{ toYaml $crd }}
{{- end }}
{{- end }}
{{- end }}
