# It closes every Pod of the namespace: other workloads need policies of their own. So it is not in kustomization.yaml,
# and is applied by itself once the sidecar works.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: default-deny
spec:
  podSelector: {}
  policyTypes: [Ingress, Egress]
