apiVersion: apps/v1
kind: Deployment
metadata:
  name: admission-sidecar
spec:
  replicas: 2
  selector:
    matchLabels:
      admission-proxy/sidecar: admission-sidecar
  template:
    metadata:
      labels:
        admission-proxy/sidecar: admission-sidecar
    spec:
      serviceAccountName: admission-sidecar
      securityContext:
        # No user is named, since OpenShift assigns one. If the neighbour's image runs as root, give it a runAsUser.
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      initContainers:
        # A native sidecar: it is up before the neighbour starts, and stops after it.
        - name: admission-proxy
          restartPolicy: Always
          image: admission-proxy:0.1.0
          args:
            - serve
            - --namespace=$(POD_NAMESPACE)
            - --policies=/etc/admission-proxy/policies
            - --listen=:10250
            - --metrics-listen=:9090
            - --tls-cert=/etc/admission-proxy/tls/tls.crt
            - --tls-key=/etc/admission-proxy/tls/tls.key
            # For a neighbour that speaks HTTPS, add --upstream-ca and --upstream-server-name.
            - --upstream=http://127.0.0.1:9443
            - --egress-listen=127.0.0.1:3128
            - --allow-egress=https://scanner.example
          env:
            - name: POD_NAMESPACE
              valueFrom:
                fieldRef: {fieldPath: metadata.namespace}
          ports:
            - {name: webhook, containerPort: 10250}
            - {name: metrics, containerPort: 9090}
          startupProbe:
            httpGet: {path: /healthz, port: 9090}
            periodSeconds: 1
            failureThreshold: 60
          readinessProbe:
            httpGet: {path: /readyz, port: 9090}
            periodSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: 9090}
          resources:
            requests: {cpu: 100m, memory: 128Mi}
            limits: {memory: 512Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: policies, mountPath: /etc/admission-proxy/policies, readOnly: true}
            - {name: tls, mountPath: /etc/admission-proxy/tls, readOnly: true}
      containers:
        # Your webhook. Have it listen on 127.0.0.1:9443, so that reviews can reach it only through the sidecar.
        - name: neighbour
          image: registry.example/payments/webhook:1.0
          env:
            # Both spellings, since curl reads http_proxy in lower case alone.
            - {name: HTTP_PROXY, value: "http://127.0.0.1:3128"}
            - {name: HTTPS_PROXY, value: "http://127.0.0.1:3128"}
            - {name: http_proxy, value: "http://127.0.0.1:3128"}
            - {name: https_proxy, value: "http://127.0.0.1:3128"}
            # The guard never lets a call through to the API server, so those calls go direct.
            - {name: NO_PROXY, value: "$(KUBERNETES_SERVICE_HOST),kubernetes.default.svc"}
            - {name: no_proxy, value: "$(NO_PROXY)"}
          lifecycle:
            # The neighbour stops first, so it has to outlast the Pod's place in the Service.
            preStop:
              sleep: {seconds: 5}
          resources:
            requests: {cpu: 100m, memory: 64Mi}
            limits: {memory: 256Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
      volumes:
        - name: policies
          configMap: {name: admission-sidecar-policies}
        - name: tls
          secret: {secretName: admission-sidecar-tls}
