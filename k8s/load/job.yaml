apiVersion: v1
kind: Namespace
metadata:
  name: admission-load
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: admission-load
---
# RBAC cannot grant dry runs alone, so delete this namespace after the test.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: admission-load
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: admission-load
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: admission-load}
subjects:
  - {kind: ServiceAccount, name: admission-load}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: admission-load
spec:
  backoffLimit: 0
  activeDeadlineSeconds: 900
  template:
    spec:
      serviceAccountName: admission-load
      restartPolicy: Never
      securityContext:
        runAsNonRoot: true
        runAsUser: 12345
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: k6
          image: grafana/k6:1.2.3
          args: [run, --quiet, --no-usage-report, --address=, /script/admission.js]
          env:
            - {name: RATE, value: "20"}
            - {name: DURATION, value: "60"}
            - {name: NAMESPACES, value: admission-load}
            - {name: API_SERVER, value: "https://kubernetes.default.svc"}
            - {name: TOKEN_FILE, value: /var/run/secrets/kubernetes.io/serviceaccount/token}
            - {name: SSL_CERT_FILE, value: /var/run/secrets/kubernetes.io/serviceaccount/ca.crt}
          resources:
            requests: {cpu: 500m, memory: 256Mi}
            limits: {memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: script, mountPath: /script, readOnly: true}
      volumes:
        - name: script
          configMap: {name: admission-load}
