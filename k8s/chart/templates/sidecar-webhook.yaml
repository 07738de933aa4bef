{{- /*
What a cluster administrator applies once for a sidecar in the release's namespace. The webhooks pass over the
sidecar's own objects, so that it can come back when it is down. The admission policy keeps everyone but its owners
from making such an object, so that nobody else can use the gap.
*/}}
{{- if .Values.sidecar.enabled }}
{{- $sidecar := .Values.sidecar }}
{{- if not (regexMatch "^[a-z]([-a-z0-9]{0,61}[a-z0-9])?$" $sidecar.name) }}
{{- fail "sidecar.name must be the name of a Service" }}
{{- end }}
{{- $id := printf "%s.%s.sidecar.admission-proxy" $sidecar.name .Release.Namespace }}
{{- $name := toJson $sidecar.name }}
{{- $prefix := toJson (printf "%s-" $sidecar.name) }}
{{- $namespaceSelector := toJson (dict "matchLabels" (dict "kubernetes.io/metadata.name" .Release.Namespace)) }}
{{- /* A wrong Role or NetworkPolicy takes the sidecar down too, so its owners must be able to repair those. */}}
{{- $settings := toJson (list "/configmaps" "/secrets" "/services" "/serviceaccounts" "networking.k8s.io/networkpolicies" "rbac.authorization.k8s.io/roles" "rbac.authorization.k8s.io/rolebindings") }}
{{- /* A Secret that only a wildcard matches goes to a second webhook, whose path the sidecar does not forward. */}}
{{- $named := list }}
{{- $unnamed := list }}
{{- range $sidecar.rules }}
{{- if and (or (has "" .apiGroups) (has "*" .apiGroups)) (or (has "v1" .apiVersions) (has "*" .apiVersions)) }}
{{- $operations := has "*" .operations | ternary (list "CREATE" "UPDATE" "DELETE") .operations }}
{{- if or (has "secrets" .resources) (has "secrets/*" .resources) }}
{{- $named = concat $named $operations }}
{{- else if or (has "*" .resources) (has "*/*" .resources) }}
{{- $unnamed = concat $unnamed $operations }}
{{- end }}
{{- end }}
{{- end }}
{{- $withheld := uniq $unnamed }}
{{- range $named }}
{{- $withheld = without $withheld . }}
{{- end }}
{{- /* The API server converts nothing under `apiVersions: ["*"]`, and an autoscaler has two versions. So that a policy
for one holds in the other, two more webhooks ask for it converted. */}}
{{- $converted := list }}
{{- range $sidecar.rules }}
{{- if and (or (has "autoscaling" .apiGroups) (has "*" .apiGroups)) (or (has "*" .apiVersions) (and (has "v1" .apiVersions) (has "v2" .apiVersions))) }}
{{- if or (has "horizontalpodautoscalers" .resources) (has "*" .resources) (has "*/*" .resources) }}
{{- $converted = concat $converted (has "*" .operations | ternary (list "CREATE" "UPDATE" "DELETE") .operations) | uniq }}
{{- end }}
{{- end }}
{{- end }}
{{- $parts := concat (list "") (empty $withheld | ternary list (list "secrets")) (empty $converted | ternary list (list "v1" "v2")) }}
{{- range $kind, $path := dict "Validating" $sidecar.validatePath "Mutating" $sidecar.mutatePath }}
{{- if $path }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: {{ $kind }}WebhookConfiguration
metadata:
  name: {{ $id }}
webhooks:
  {{- $own := eq $kind "Mutating" | ternary "/own/mutate" "/own/validate" }}
  {{- range $part := $parts }}
  {{- $forSecrets := eq $part "secrets" }}
  {{- $converts := hasPrefix "v" $part }}
  - name: {{ with $part }}{{ . }}.{{ end }}{{ lower $kind }}.{{ $id }}
    admissionReviewVersions: [v1]
    sideEffects: None
    failurePolicy: {{ $sidecar.failurePolicy }}
    timeoutSeconds: {{ $sidecar.timeoutSeconds }}
    clientConfig:
      caBundle: {{ required "sidecar.caBundle is required: --set-file sidecar.caBundle=ca.crt" $sidecar.caBundle | b64enc }}
      service:
        namespace: {{ quote $.Release.Namespace }}
        name: {{ $name }}
        port: {{ $sidecar.port }}
        path: {{ $forSecrets | ternary $own ($converts | ternary (printf "%s/converted" $own) $path) | quote }}
    namespaceSelector: {{ $namespaceSelector }}
    rules:
      {{- if $forSecrets }}
      - {apiGroups: [""], apiVersions: [v1], resources: [secrets], scope: Namespaced, operations: {{ toJson $withheld }}}
      {{- else if $converts }}
      - apiGroups: [autoscaling]
        apiVersions: [{{ $part }}]
        resources: [horizontalpodautoscalers]
        scope: Namespaced
        operations: {{ toJson $converted }}
      {{- else }}
      {{- range $sidecar.rules }}
      - {{ toJson (merge (dict "scope" "Namespaced") .) }}
      {{- end }}
      {{- end }}
    matchConditions:
      {{- if $converts }}
      - name: converted
        expression: request.requestResource.version != "{{ $part }}"
      {{- else if and $withheld (not $forSecrets) }}
      - name: not-an-unnamed-secret
        expression: >-
          !(request.resource.group == "" && request.resource.resource == "secrets" &&
            request.operation in {{ toJson $withheld }})
      {{- end }}
      - name: not-the-sidecars-pods
        expression: >-
          !(request.resource.group == "" && request.resource.resource == "pods" &&
            [object, oldObject].filter(o, o != null).all(o, o.?spec.?serviceAccountName.orValue("") == {{ $name }}) &&
            request.operation != "CONNECT" && !has(request.subResource))
      - name: not-the-sidecars-deployment
        expression: >-
          !(request.resource.group == "apps" && request.resource.resource in ["deployments", "replicasets"] &&
            [object, oldObject].filter(o, o != null)
              .all(o, o.?spec.?template.?spec.?serviceAccountName.orValue("") == {{ $name }}))
      - name: not-the-sidecars-settings
        expression: >-
          !(!has(request.subResource) &&
            (request.resource.group + "/" + request.resource.resource) in {{ $settings }} &&
            [object, oldObject].filter(o, o != null).all(o, (o.metadata.?name.orValue("") + "-").startsWith({{ $prefix }})))
      - name: not-a-virtual-resource
        expression: >-
          !(request.resource.group == "" && request.resource.resource == "bindings") &&
          !(request.resource.group in ["authentication.k8s.io", "authorization.k8s.io"])
      - name: not-needed-to-start-a-pod
        expression: >-
          !(request.resource.resource == "events" && request.resource.group in ["", "events.k8s.io"]) &&
          !(request.userInfo.username in [
              "system:kube-controller-manager", "system:serviceaccount:kube-system:endpoint-controller",
              "system:serviceaccount:kube-system:endpointslice-controller",
              "system:serviceaccount:kube-system:root-ca-cert-publisher"] &&
            request.resource.resource in ["endpoints", "endpointslices", "configmaps"])
  {{- end }}
{{- end }}
{{- end }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $id }}
spec:
  failurePolicy: Fail
  matchConstraints:
    namespaceSelector: {{ $namespaceSelector }}
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [CREATE, UPDATE]
        resources:
          [pods, pods/ephemeralcontainers, pods/resize, replicationcontrollers, configmaps, secrets, services, serviceaccounts]
      - apiGroups: [apps, batch]
        apiVersions: [v1]
        operations: [CREATE, UPDATE]
        resources: [deployments, replicasets, statefulsets, daemonsets, jobs, cronjobs]
      - apiGroups: [networking.k8s.io, rbac.authorization.k8s.io]
        apiVersions: [v1]
        operations: [CREATE, UPDATE]
        resources: [networkpolicies, roles, rolebindings]
      - apiGroups: ["", discovery.k8s.io]
        apiVersions: [v1]
        operations: [CREATE, UPDATE]
        resources: [endpoints, endpointslices]
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [CONNECT]
        resources: [pods/exec, pods/attach, pods/portforward]
  variables:
    - name: resource
      expression: request.resource.resource
    - name: versions
      expression: "[object, oldObject].filter(o, o != null)"
    # A controller makes Pods for anyone who can write a template, so templates are reserved as Pods are.
    - name: pods
      expression: >-
        variables.versions.map(o, variables.resource == "pods" ? dyn(o) :
          variables.resource == "cronjobs" ? o.spec.jobTemplate.spec.template : o.spec.template)
    # The Service sends reviews to any Pod that has its label, and to any address in its Endpoints and EndpointSlices.
    # A request to enter a Pod holds no Pod, so there its name decides.
    - name: reserved
      expression: >-
        request.operation == "CONNECT" ? request.name.startsWith({{ $prefix }})
          : variables.resource == "endpoints" ? request.name == {{ $name }}
          : variables.resource == "endpointslices"
          ? variables.versions.exists(o, o.metadata.?labels[?"kubernetes.io/service-name"].orValue("") == {{ $name }})
          : (request.resource.group + "/" + variables.resource) in {{ $settings }}
          ? (object.metadata.name + "-").startsWith({{ $prefix }})
          : variables.pods.exists(pod, pod.spec.?serviceAccountName.orValue("") == {{ $name }} ||
              pod.?metadata.?labels[?"admission-proxy/sidecar"].orValue("") == {{ $name }})
    - name: onlyAnnotatesAPod
      expression: >-
        variables.resource == "pods" && oldObject != null && object.spec == oldObject.spec &&
        object.metadata.?labels == oldObject.metadata.?labels
    - name: byItsControllers
      expression: >-
        request.userInfo.username in [
          "system:kube-controller-manager", "system:serviceaccount:kube-system:deployment-controller",
          "system:serviceaccount:kube-system:replicaset-controller",
          "system:serviceaccount:kube-system:generic-garbage-collector",
          "system:serviceaccount:kube-system:endpoint-controller",
          "system:serviceaccount:kube-system:endpointslice-controller",
          "system:serviceaccount:kube-system:endpointslicemirroring-controller"]
    - name: byAnOwner
      expression: >-
        {{- range $sidecar.ownerUsers }}
        request.userInfo.username == {{ toJson . }} ||
        {{- end }}
        {{- range $sidecar.ownerGroups }}
        {{ toJson . }} in request.userInfo.?groups.orValue([]) ||
        {{- end }}
        authorizer.group("admissionregistration.k8s.io").resource("validatingadmissionpolicies").check("update").allowed()
  validations:
    - expression: "!variables.reserved || variables.onlyAnnotatesAPod || variables.byItsControllers || variables.byAnOwner"
      reason: Forbidden
      message: >-
        The ServiceAccount {{ $sidecar.name }}, the label admission-proxy/sidecar={{ $sidecar.name }}, the endpoints of its
        Service, access to its Pods, and the ConfigMaps,
        Secrets, Services, ServiceAccounts, Roles, RoleBindings and NetworkPolicies named {{ $sidecar.name }} or
        {{ $sidecar.name }}-* are reserved for the owners of the admission sidecar.
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ $id }}
spec:
  policyName: {{ $id }}
  validationActions: [Deny]
{{- end }}
