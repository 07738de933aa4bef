# The outer wall. Replace the two documentation ranges with your own addresses.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: admission-sidecar
spec:
  podSelector:
    matchLabels:
      admission-proxy/sidecar: admission-sidecar
  policyTypes: [Ingress, Egress]
  ingress:
    # Whoever reaches this port can send a review under any name, so only the API server may. Its calls come from
    # the control plane's addresses, or from the agents of a tunnel in kube-system, such as Konnectivity.
    - from:
        - ipBlock: {cidr: 192.0.2.0/24}
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: kube-system}
      ports:
        - {port: 10250, protocol: TCP}
  egress:
    - to:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: kube-system}
          podSelector:
            matchLabels: {k8s-app: kube-dns}
      ports:
        - {port: 53, protocol: UDP}
        - {port: 53, protocol: TCP}
    # OpenShift's DNS.
    - to:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: openshift-dns}
      ports:
        - {port: 5353, protocol: UDP}
        - {port: 5353, protocol: TCP}
    # The API server: kubectl get endpointslice kubernetes --namespace default
    - to:
        - ipBlock: {cidr: 192.0.2.0/24}
      ports:
        - {port: 443, protocol: TCP}
        - {port: 6443, protocol: TCP}
    # The origins of --allow-egress.
    - to:
        - ipBlock: {cidr: 198.51.100.0/24}
      ports:
        - {port: 443, protocol: TCP}
