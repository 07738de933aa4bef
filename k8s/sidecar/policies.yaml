# A ClusterPolicy in a sidecar's files needs no cluster-wide rights, and can read only the sidecar's namespace.
apiVersion: kyverno.io/v1
kind: ClusterPolicy
metadata:
  name: allowed-registries
spec:
  background: false
  rules:
    - name: registry-is-listed
      match:
        any:
          - resources:
              kinds: [Pod]
              operations: [CREATE, UPDATE]
      context:
        - name: registries
          configMap:
            name: admission-sidecar-registries
            namespace: "{{ request.namespace }}"
      validate:
        failureAction: Enforce
        message: Images must come from a registry that the ConfigMap admission-sidecar-registries lists.
        deny:
          conditions:
            any:
              - key: "{{ images.*.*.registry[] }}"
                operator: AnyNotIn
                value: "{{ parse_json(registries.data.allowed) }}"
