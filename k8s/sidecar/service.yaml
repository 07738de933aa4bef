apiVersion: v1
kind: Service
metadata:
  name: admission-sidecar
spec:
  selector:
    admission-proxy/sidecar: admission-sidecar
  ports:
    - {name: webhook, port: 443, targetPort: 10250}
