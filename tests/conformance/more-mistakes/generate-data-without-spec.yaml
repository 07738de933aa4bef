# The fields belong under spec.
apiVersion: kyverno.io/v1
kind: ClusterPolicy
metadata:
  name: generate-data-without-spec
spec:
  rules:
  - name: rule
    match:
      any:
      - resources:
          kinds: [Namespace]
    generate:
      apiVersion: networking.k8s.io/v1
      kind: NetworkPolicy
      name: deny
      namespace: "{{ request.object.metadata.name }}"
      data:
        podSelector: {}
        policyTypes: [Ingress]
