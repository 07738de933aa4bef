# Made from k8s/chart by `make manifests`. No image is published: docs/install.md says how to build and name one.
# The Namespace lacks the label of the other objects, so that `kubectl delete -l` spares it and what else it holds.
apiVersion: v1
kind: Namespace
metadata:
  name: admission-proxy
  labels:
    pod-security.kubernetes.io/enforce: restricted
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: admission-proxy
  labels:
    app.kubernetes.io/name: admission-proxy
    app.kubernetes.io/instance: admission-proxy
  namespace: "admission-proxy"
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: admission-proxy
      app.kubernetes.io/instance: admission-proxy
      app.kubernetes.io/component: webhook
  policyTypes: [Ingress]
  ingress:
    # The name keeps the old Pods open while the port changes. Some network plugins know only numbers.
    - ports: [{port: 10250, protocol: TCP}, {port: webhook, protocol: TCP}, {port: 8443, protocol: TCP}]
    - ports: [{port: 8080, protocol: TCP}]
      from: [{"namespaceSelector":{}}]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: admission-proxy-scan
  labels:
    app.kubernetes.io/name: admission-proxy
    app.kubernetes.io/instance: admission-proxy
  namespace: "admission-proxy"
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/component: scan
      app.kubernetes.io/instance: admission-proxy
      app.kubernetes.io/name: admission-proxy
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: 8080, protocol: TCP}]
      from: [{"namespaceSelector":{}}]
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: admission-proxy
  labels:
    app.kubernetes.io/name: admission-proxy
    app.kubernetes.io/instance: admission-proxy
  namespace: "admission-proxy"
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: admission-proxy
      app.kubernetes.io/instance: admission-proxy
      app.kubernetes.io/component: webhook
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: admission-proxy
  labels:
    app.kubernetes.io/name: admission-proxy
    app.kubernetes.io/instance: admission-proxy
  namespace: "admission-proxy"
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: admission-proxy-scan
  labels:
    app.kubernetes.io/name: admission-proxy
    app.kubernetes.io/instance: admission-proxy
  namespace: "admission-proxy"
---
apiVersion: v1
kind: Secret
metadata:
  name: admission-proxy-tls
  labels:
    app.kubernetes.io/name: admission-proxy
    app.kubernetes.io/instance: admission-proxy
  namespace: "admission-proxy"
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: admission-proxy-switch
  labels:
    app.kubernetes.io/name: admission-proxy
    app.kubernetes.io/instance: admission-proxy
  namespace: "admission-proxy"
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: admission-proxy
  labels:
    app.kubernetes.io/name: admission-proxy
    app.kubernetes.io/instance: admission-proxy
rules:
  - apiGroups: [kyverno.io]
    resources: [clusterpolicies, policies, policyexceptions, globalcontextentries, clustercleanuppolicies, cleanuppolicies]
    verbs: [get, list, watch]
  - apiGroups: [kyverno.io]
    resources: [clusterpolicies/status, policies/status, policyexceptions/status, globalcontextentries/status, clustercleanuppolicies/status, cleanuppolicies/status]
    verbs: [patch]
  - apiGroups: [policies.kyverno.io]
    resources: [validatingpolicies, namespacedvalidatingpolicies, mutatingpolicies, namespacedmutatingpolicies, generatingpolicies, namespacedgeneratingpolicies, deletingpolicies, namespaceddeletingpolicies, policyexceptions, imagevalidatingpolicies, namespacedimagevalidatingpolicies]
    verbs: [get, list, watch]
  - apiGroups: [policies.kyverno.io]
    resources: [validatingpolicies/status, namespacedvalidatingpolicies/status, mutatingpolicies/status, namespacedmutatingpolicies/status, generatingpolicies/status, namespacedgeneratingpolicies/status, deletingpolicies/status, namespaceddeletingpolicies/status, policyexceptions/status, imagevalidatingpolicies/status, namespacedimagevalidatingpolicies/status]
    verbs: [patch]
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
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingwebhookconfigurations, mutatingwebhookconfigurations]
    resourceNames: [admission-proxy]
    verbs: [create, update, patch, delete]
  # This role owns the webhook configurations, so that they are collected with it.
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [clusterroles]
    resourceNames: [admission-proxy]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: admission-proxy:lookups
  labels:
    app.kubernetes.io/name: admission-proxy
    app.kubernetes.io/instance: admission-proxy
aggregationRule:
  clusterRoleSelectors:
    - matchLabels:
        admission-proxy/aggregate-to-lookups: "true"
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: admission-proxy:common-lookups
  labels:
    app.kubernetes.io/name: admission-proxy
    app.kubernetes.io/instance: admission-proxy
    admission-proxy/aggregate-to-lookups: "true"
rules:
  - {"apiGroups":[""],"resources":["pods","nodes","serviceaccounts","persistentvolumeclaims","resourcequotas","limitranges"],"verbs":["get","list","watch"]}
  - {"apiGroups":["apps"],"resources":["deployments","replicasets","statefulsets","daemonsets"],"verbs":["get","list","watch"]}
  - {"apiGroups":["batch"],"resources":["jobs","cronjobs"],"verbs":["get","list","watch"]}
  - {"apiGroups":["networking.k8s.io"],"resources":["ingresses","ingressclasses","networkpolicies"],"verbs":["get","list","watch"]}
  - {"apiGroups":["autoscaling"],"resources":["horizontalpodautoscalers"],"verbs":["get","list","watch"]}
  - {"apiGroups":["policy"],"resources":["poddisruptionbudgets"],"verbs":["get","list","watch"]}
  - {"apiGroups":["storage.k8s.io"],"resources":["storageclasses"],"verbs":["get","list","watch"]}
  - {"apiGroups":["authorization.k8s.io"],"resources":["subjectaccessreviews"],"verbs":["create"]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: admission-proxy:scan
  labels:
    app.kubernetes.io/name: admission-proxy
    app.kubernetes.io/instance: admission-proxy
rules:
  - apiGroups: [kyverno.io]
    resources: [clusterpolicies, policies, policyexceptions, globalcontextentries, clustercleanuppolicies, cleanuppolicies]
    verbs: [get, list, watch]
  - apiGroups: [kyverno.io]
    resources: [clusterpolicies/status, policies/status, policyexceptions/status, globalcontextentries/status, clustercleanuppolicies/status, cleanuppolicies/status]
    verbs: [patch]
  - apiGroups: [policies.kyverno.io]
    resources: [validatingpolicies, namespacedvalidatingpolicies, mutatingpolicies, namespacedmutatingpolicies, generatingpolicies, namespacedgeneratingpolicies, deletingpolicies, namespaceddeletingpolicies, policyexceptions, imagevalidatingpolicies, namespacedimagevalidatingpolicies]
    verbs: [get, list, watch]
  - apiGroups: [policies.kyverno.io]
    resources: [validatingpolicies/status, namespacedvalidatingpolicies/status, mutatingpolicies/status, namespacedmutatingpolicies/status, generatingpolicies/status, namespacedgeneratingpolicies/status, deletingpolicies/status, namespaceddeletingpolicies/status, policyexceptions/status, imagevalidatingpolicies/status, namespacedimagevalidatingpolicies/status]
    verbs: [patch]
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
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: admission-proxy:reports
  labels:
    app.kubernetes.io/name: admission-proxy
    app.kubernetes.io/instance: admission-proxy
rules:
  # Both formats, so that a change of format leaves none of our reports behind.
  - apiGroups: [wgpolicyk8s.io]
    resources: [policyreports, clusterpolicyreports]
    verbs: [get, list, watch, create, update, delete]
  - apiGroups: [openreports.io]
    resources: [reports, clusterreports]
    verbs: [get, list, watch, create, update, delete]
  - {"apiGroups":["rbac.authorization.k8s.io"],"resources":["roles","rolebindings","clusterroles","clusterrolebindings"],"verbs":["get","list","watch"]}
  - {"apiGroups":[""],"resources":["persistentvolumes"],"verbs":["get","list","watch"]}
  - {"apiGroups":["certificates.k8s.io"],"resources":["certificatesigningrequests"],"verbs":["get","list","watch"]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: admission-proxy:admin
  labels:
    app.kubernetes.io/name: admission-proxy
    app.kubernetes.io/instance: admission-proxy
    rbac.authorization.k8s.io/aggregate-to-admin: "true"
rules:
  - apiGroups: [kyverno.io]
    resources: [policies, clusterpolicies, cleanuppolicies, clustercleanuppolicies]
    verbs: [create, update, patch, delete]
  - apiGroups: [policies.kyverno.io]
    resources: [namespacedvalidatingpolicies, namespacedmutatingpolicies, namespacedimagevalidatingpolicies, namespacedgeneratingpolicies, namespaceddeletingpolicies]
    verbs: [create, update, patch, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: admission-proxy:view
  labels:
    app.kubernetes.io/name: admission-proxy
    app.kubernetes.io/instance: admission-proxy
    rbac.authorization.k8s.io/aggregate-to-admin: "true"
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
    rbac.authorization.k8s.io/aggregate-to-view: "true"
rules:
  - apiGroups: [kyverno.io]
    resources: [policies, clusterpolicies, cleanuppolicies, clustercleanuppolicies]
    verbs: [get, list, watch]
  - apiGroups: [policies.kyverno.io]
    resources: [namespacedvalidatingpolicies, namespacedmutatingpolicies, namespacedimagevalidatingpolicies, namespacedgeneratingpolicies, namespaceddeletingpolicies]
    verbs: [get, list, watch]
  - apiGroups: [wgpolicyk8s.io]
    resources: [policyreports, clusterpolicyreports]
    verbs: [get, list, watch]
  - apiGroups: [openreports.io]
    resources: [reports, clusterreports]
    verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: admission-proxy
  labels:
    app.kubernetes.io/name: admission-proxy
    app.kubernetes.io/instance: admission-proxy
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: admission-proxy
subjects:
  - kind: ServiceAccount
    name: admission-proxy
    namespace: "admission-proxy"
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: admission-proxy:lookups
  labels:
    app.kubernetes.io/name: admission-proxy
    app.kubernetes.io/instance: admission-proxy
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: admission-proxy:lookups
subjects:
  - kind: ServiceAccount
    name: admission-proxy
    namespace: "admission-proxy"
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: admission-proxy:scan
  labels:
    app.kubernetes.io/name: admission-proxy
    app.kubernetes.io/instance: admission-proxy
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: admission-proxy:scan
subjects:
  - kind: ServiceAccount
    name: admission-proxy-scan
    namespace: "admission-proxy"
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: admission-proxy:scan-lookups
  labels:
    app.kubernetes.io/name: admission-proxy
    app.kubernetes.io/instance: admission-proxy
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: admission-proxy:lookups
subjects:
  - kind: ServiceAccount
    name: admission-proxy-scan
    namespace: "admission-proxy"
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: admission-proxy:reports
  labels:
    app.kubernetes.io/name: admission-proxy
    app.kubernetes.io/instance: admission-proxy
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: admission-proxy:reports
subjects:
  - kind: ServiceAccount
    name: admission-proxy-scan
    namespace: "admission-proxy"
---
# The built-in role reads most namespaced kinds, and the custom resources that add themselves to it, but no Secret.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: admission-proxy:scan-view
  labels:
    app.kubernetes.io/name: admission-proxy
    app.kubernetes.io/instance: admission-proxy
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: view
subjects:
  - kind: ServiceAccount
    name: admission-proxy-scan
    namespace: "admission-proxy"
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: admission-proxy
  labels:
    app.kubernetes.io/name: admission-proxy
    app.kubernetes.io/instance: admission-proxy
  namespace: "admission-proxy"
rules:
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [admission-proxy-tls]
    verbs: [get, list, watch, create, update, patch]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [admission-proxy-switch]
    verbs: [get, list, watch, create, patch]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [admission-proxy]
    verbs: [get, list, watch, create, update, patch]
  # The last good version of each policy.
  - apiGroups: [apps]
    resources: [controllerrevisions]
    verbs: [get, list, watch, create, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: admission-proxy-scan
  labels:
    app.kubernetes.io/name: admission-proxy
    app.kubernetes.io/instance: admission-proxy
  namespace: "admission-proxy"
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [admission-proxy-scan]
    verbs: [get, list, watch, create, update]
  # The last good version of each policy.
  - apiGroups: [apps]
    resources: [controllerrevisions]
    verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: admission-proxy-findings
  labels:
    app.kubernetes.io/name: admission-proxy
    app.kubernetes.io/instance: admission-proxy
  namespace: "admission-proxy"
rules:
  # The webhook tells of the violations that no scan could find.
  - apiGroups: [""]
    resources: [events]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: admission-proxy
  labels:
    app.kubernetes.io/name: admission-proxy
    app.kubernetes.io/instance: admission-proxy
  namespace: "admission-proxy"
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: admission-proxy
subjects:
  - kind: ServiceAccount
    name: admission-proxy
    namespace: "admission-proxy"
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: admission-proxy-scan
  labels:
    app.kubernetes.io/name: admission-proxy
    app.kubernetes.io/instance: admission-proxy
  namespace: "admission-proxy"
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: admission-proxy-scan
subjects:
  - kind: ServiceAccount
    name: admission-proxy-scan
    namespace: "admission-proxy"
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: admission-proxy-findings
  labels:
    app.kubernetes.io/name: admission-proxy
    app.kubernetes.io/instance: admission-proxy
  namespace: "admission-proxy"
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: admission-proxy-findings
subjects:
  - kind: ServiceAccount
    name: admission-proxy-scan
    namespace: "admission-proxy"
---
apiVersion: v1
kind: Service
metadata:
  name: admission-proxy
  labels:
    app.kubernetes.io/name: admission-proxy
    app.kubernetes.io/instance: admission-proxy
  namespace: "admission-proxy"
spec:
  selector:
    app.kubernetes.io/name: admission-proxy
    app.kubernetes.io/instance: admission-proxy
    app.kubernetes.io/component: webhook
  ports:
    - {name: webhook, port: 443, targetPort: webhook}
    - {name: metrics, port: 8080, targetPort: metrics}
---
# For metrics alone.
apiVersion: v1
kind: Service
metadata:
  name: admission-proxy-scan
  labels:
    app.kubernetes.io/name: admission-proxy
    app.kubernetes.io/instance: admission-proxy
  namespace: "admission-proxy"
spec:
  clusterIP: None
  selector:
    app.kubernetes.io/component: scan
    app.kubernetes.io/instance: admission-proxy
    app.kubernetes.io/name: admission-proxy
  ports:
    - {name: metrics, port: 8080, targetPort: metrics}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: admission-proxy
  labels:
    app.kubernetes.io/name: admission-proxy
    app.kubernetes.io/instance: admission-proxy
  namespace: "admission-proxy"
spec:
  replicas: 2
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels:
      app.kubernetes.io/name: admission-proxy
      app.kubernetes.io/instance: admission-proxy
      app.kubernetes.io/component: webhook
  template:
    metadata:
      labels:
        app.kubernetes.io/component: webhook
        app.kubernetes.io/instance: admission-proxy
        app.kubernetes.io/name: admission-proxy
    spec:
      serviceAccountName: admission-proxy
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      terminationGracePeriodSeconds: 45
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: admission-proxy
              app.kubernetes.io/instance: admission-proxy
              app.kubernetes.io/component: webhook
        - topologyKey: topology.kubernetes.io/zone
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: admission-proxy
              app.kubernetes.io/instance: admission-proxy
              app.kubernetes.io/component: webhook
      containers:
        - name: admission-proxy
          image: admission-proxy:0.1.0
          imagePullPolicy: IfNotPresent
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          resources:
            limits:
              memory: 768Mi
            requests:
              cpu: 250m
              memory: 192Mi
          args:
            - serve
            - --register
            - --install-name=admission-proxy
            - --listen=:10250
            - --metrics-listen=:8080
            - --shutdown-delay=5s
            
          ports:
            - {name: webhook, containerPort: 10250}
            - {name: metrics, containerPort: 8080}
          startupProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 1
            failureThreshold: 120
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 2
            timeoutSeconds: 2
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 5
            failureThreshold: 6
          volumeMounts: [{"mountPath":"/var/tmp","name":"tuf"}]
      volumes: [{"emptyDir":{"medium":"Memory","sizeLimit":"16Mi"},"name":"tuf"}]
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: admission-proxy-scan
  labels:
    app.kubernetes.io/name: admission-proxy
    app.kubernetes.io/instance: admission-proxy
  namespace: "admission-proxy"
spec:
  replicas: 1
  selector:
    matchLabels:
      app.kubernetes.io/component: scan
      app.kubernetes.io/instance: admission-proxy
      app.kubernetes.io/name: admission-proxy
  template:
    metadata:
      labels:
        app.kubernetes.io/component: scan
        app.kubernetes.io/instance: admission-proxy
        app.kubernetes.io/name: admission-proxy
    spec:
      serviceAccountName: admission-proxy-scan
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: admission-proxy
          image: admission-proxy:0.1.0
          imagePullPolicy: IfNotPresent
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          resources:
            limits:
              memory: 512Mi
            requests:
              cpu: 100m
              memory: 128Mi
          args:
            - scan
            - --install-name=admission-proxy
            - --metrics-listen=:8080
            
            - "--report-format=wgpolicyk8s.io"
            - "--scan-interval=1h"
          ports:
            - {name: metrics, containerPort: 8080}
          startupProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 1
            failureThreshold: 120
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 2
            timeoutSeconds: 2
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 5
            failureThreshold: 6
          volumeMounts: [{"mountPath":"/var/tmp","name":"tuf"}]
      volumes: [{"emptyDir":{"medium":"Memory","sizeLimit":"16Mi"},"name":"tuf"}]
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: admission-proxy
  labels:
    app.kubernetes.io/name: admission-proxy
    app.kubernetes.io/instance: admission-proxy
  namespace: "admission-proxy"
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: admission-proxy}
  minReplicas: 2
  maxReplicas: 6
  metrics:
    - type: Resource
      resource:
        name: cpu
        target: {type: Utilization, averageUtilization: 200}
---
apiVersion: coordination.k8s.io/v1
kind: Lease
metadata:
  name: admission-proxy-scan
  labels:
    app.kubernetes.io/name: admission-proxy
    app.kubernetes.io/instance: admission-proxy
  namespace: "admission-proxy"
---
apiVersion: coordination.k8s.io/v1
kind: Lease
metadata:
  name: admission-proxy
  labels:
    app.kubernetes.io/name: admission-proxy
    app.kubernetes.io/instance: admission-proxy
  namespace: "admission-proxy"
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: admission-proxy
  labels:
    app.kubernetes.io/name: admission-proxy
    app.kubernetes.io/instance: admission-proxy
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: admission-proxy
  labels:
    app.kubernetes.io/name: admission-proxy
    app.kubernetes.io/instance: admission-proxy
