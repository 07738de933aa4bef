# Of the Deployment, Service, ServiceAccount, roles and webhook configurations. A second installation needs another.
name: admission-proxy

# No image is published. Build the Dockerfile, push the result to a registry of yours, and name it here.
image:
  repository: admission-proxy
  # Empty means the chart's appVersion.
  tag: ""
  # sha256:..., in place of the tag.
  digest: ""
  pullPolicy: IfNotPresent
  # Names of Secrets in the release's namespace.
  pullSecrets: []

# Create the CRDs of policies and reports that the cluster lacks. Existing ones are never changed, and none is ever deleted.
crds:
  create: true

# Decide, log and count, but never deny or patch.
shadow: false
# Where PolicyExceptions count. Whoever can write one there can excuse anything.
exceptionNamespaces: []
# What no policy covers. See docs/exclusions.md. Wildcards work.
exclude:
  namespaces: []
  users: []
  groups: []
  # In Kyverno's syntax, such as "[DaemonSet,*,cilium]".
  resourceFilters: []
# Run only the cluster's policies whose labels match, such as engine=admission-proxy.
policySelector: ""
# Origins that a variable in a service URL may become, such as https://*.example.com.
allowEgress: []
# For policies that verify images or read their data. See docs/images.md.
registries:
  # A Secret of the type kubernetes.io/dockerconfigjson in this namespace, with the logins for all cluster-scoped policies.
  credentialsSecret: ""
  # The Secrets in this namespace that policies name, for a login or a key.
  policySecrets: []
  # Also log in with each Pod's imagePullSecrets. This grants the right to get every Secret in the cluster.
  usePullSecrets: false
  # A ConfigMap with a trusted_root.json, in place of the public Sigstore's.
  trustedRootConfigMap: ""
  # Refresh the trusted root from here, such as https://tuf-repo-cdn.sigstore.dev.
  tufMirror: ""
# Any other flag of `admission-proxy serve`, such as --log-level=debug.
extraArgs: []

# With the autoscaler, the least number.
replicas: 2
autoscaling:
  enabled: true
  maxReplicas: 6
  # Of the CPU request. A replica is one process, so it cannot use more than one core.
  targetCPUPercent: 200
disruptionBudget:
  enabled: true
resources:
  requests: {cpu: 250m, memory: 192Mi}
  # The proxy takes its memory budget from this limit. A CPU limit would only add latency.
  limits: {memory: 768Mi}

certificate:
  # own: a CA of ours. cert-manager: a Certificate. secret: a Secret of yours with tls.crt, tls.key and ca.crt.
  source: own
  # For cert-manager, such as {kind: ClusterIssuer, name: internal}. It must fill ca.crt. Empty makes a private CA.
  issuerRef: {}
  # For secret.
  secretName: ""

# Judges stored objects and keeps policy reports, in a Deployment of its own. See docs/reports.md.
scan:
  enabled: true
  # Or openreports.io.
  format: wgpolicyk8s.io
  # List passes too, so that every judged object has a report.
  passes: false
  interval: 1h
  # What it may read, besides `lookups.rules` and the built-in view role. It needs get, list and watch.
  rules:
    - apiGroups: [rbac.authorization.k8s.io]
      resources: [roles, rolebindings, clusterroles, clusterrolebindings]
      verbs: [get, list, watch]
    - apiGroups: [""]
      resources: [persistentvolumes]
      verbs: [get, list, watch]
    - apiGroups: [certificates.k8s.io]
      resources: [certificatesigningrequests]
      verbs: [get, list, watch]
  resources:
    requests: {cpu: 100m, memory: 128Mi}
    limits: {memory: 512Mi}
  extraArgs: []

rbac:
  # Let the built-in admin role write policies, and edit and view read them and their reports.
  aggregateToTeams: true
  # Take on the rights of ClusterRoles labelled rbac.kyverno.io/aggregate-to-*-controller=true, whatever they grant.
  kyvernoLabels: false

# The process that generates objects, changes stored ones and deletes: see docs/reconcile.md.
reconcile:
  enabled: false
  # What it may write. Any ClusterRole labelled admission-proxy/aggregate-to-reconcile=true adds to this.
  rules:
    - apiGroups: [""]
      resources: [configmaps, resourcequotas, limitranges]
      verbs: [get, list, watch, create, update, patch, delete]
    - apiGroups: [networking.k8s.io]
      resources: [networkpolicies]
      verbs: [get, list, watch, create, update, patch, delete]
  # The kinds that namespaced policies may write, in their own namespace. "*" stands for all.
  tenantWrites: []
  # A policy pauses after so many deletes in ten minutes, until it is corrected or this is raised.
  maxDeletes: 100
  resources:
    requests: {cpu: 50m, memory: 128Mi}
    limits: {memory: 512Mi}
  extraArgs: []

# What policies may look up, besides Namespaces, ConfigMaps, Services, EndpointSlices and role bindings. Any ClusterRole
# labelled admission-proxy/aggregate-to-lookups=true adds to this.
lookups:
  # Added to `rules`, so that those need not be repeated.
  extraRules: []
  rules:
    - apiGroups: [""]
      resources: [pods, nodes, serviceaccounts, persistentvolumeclaims, resourcequotas, limitranges]
      verbs: [get, list, watch]
    - apiGroups: [apps]
      resources: [deployments, replicasets, statefulsets, daemonsets]
      verbs: [get, list, watch]
    - apiGroups: [batch]
      resources: [jobs, cronjobs]
      verbs: [get, list, watch]
    - apiGroups: [networking.k8s.io]
      resources: [ingresses, ingressclasses, networkpolicies]
      verbs: [get, list, watch]
    - apiGroups: [autoscaling]
      resources: [horizontalpodautoscalers]
      verbs: [get, list, watch]
    - apiGroups: [policy]
      resources: [poddisruptionbudgets]
      verbs: [get, list, watch]
    - apiGroups: [storage.k8s.io]
      resources: [storageclasses]
      verbs: [get, list, watch]
    - apiGroups: [authorization.k8s.io]
      resources: [subjectaccessreviews]
      verbs: [create]

ports:
  # 0 means 10250, which the control plane of a private GKE cluster can reach. It means 8443 with hostNetwork, and in an
  # upgrade of a Deployment that listens there.
  webhook: 0
  metrics: 8080
networkPolicy:
  enabled: true
  # Peers that may send reviews. Empty means anyone, since the API server's address differs from cluster to cluster.
  webhookFrom: []
  metricsFrom:
    - namespaceSelector: {}
  # Egress rules. Empty leaves egress open. A list must allow DNS, the API server and the registries that policies read.
  egress: []
# For the Prometheus Operator.
serviceMonitor:
  enabled: false
  labels: {}

# Where the control plane cannot reach Pod addresses. The two ports must then be free on the node.
hostNetwork: false
priorityClassName: ""
nodeSelector: {}
tolerations: []
affinity: {}
podLabels: {}
podAnnotations: {}
extraVolumes: []
extraVolumeMounts: []

# With `enabled`, the chart renders only what a cluster administrator applies once for a sidecar in the release's
# namespace. See docs/sidecar.md.
sidecar:
  enabled: false
  # Of the sidecar's Service and ServiceAccount, and the value of its Pods' admission-proxy/sidecar label.
  name: admission-sidecar
  port: 443
  # The CA of the sidecar's certificate, in PEM: --set-file sidecar.caBundle=ca.crt
  caBundle: ""
  # An empty path leaves that webhook out. With --upstream, /mutate/inject fronts the neighbour's /inject.
  validatePath: /validate
  mutatePath: /mutate
  failurePolicy: Fail
  timeoutSeconds: 10
  # Who may change the sidecar's own objects, besides cluster administrators.
  ownerUsers: []
  ownerGroups: []
  # The requests that the sidecar sees. Leave out whatever a network plugin writes to start a Pod.
  # The neighbour gets a Secret only under a rule that names `secrets`. Our own policies get it under `*` too.
  rules:
    - apiGroups: ["", apps, batch, autoscaling, networking.k8s.io, policy, rbac.authorization.k8s.io]
      apiVersions: ["*"]
      operations: [CREATE, UPDATE]
      resources: ["*", pods/ephemeralcontainers, pods/resize]
