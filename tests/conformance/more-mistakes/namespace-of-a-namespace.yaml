# A Namespace has a name, and no namespace.
apiVersion: kyverno.io/v1
kind: ClusterPolicy
metadata:
  name: namespace-of-a-namespace
spec:
  rules:
  - name: rule
    match:
      any:
      - resources:
          kinds: [Namespace]
    generate:
      apiVersion: v1
      kind: ConfigMap
      name: settings
      namespace: "{{ request.object.metadata.namespace }}"
      data:
        data: {a: b}
