# A ClusterRole is in no namespace.
apiVersion: kyverno.io/v1
kind: ClusterPolicy
metadata:
  name: namespaces-on-cluster-kind
spec:
  rules:
  - name: rule
    match:
      any:
      - resources:
          kinds: [ClusterRole]
          namespaces: [prod]
    validate:
      failureAction: Enforce
      message: Not allowed.
      pattern:
        metadata:
          labels:
            team: "?*"
