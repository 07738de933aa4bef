# A name never equals a list: AnyIn was meant.
apiVersion: kyverno.io/v1
kind: ClusterPolicy
metadata:
  name: equals-with-list
spec:
  rules:
  - name: rule
    match:
      any:
      - resources:
          kinds: [Service]
    validate:
      failureAction: Enforce
      message: Not allowed.
      deny:
        conditions:
          any:
          - key: "{{ request.object.spec.type }}"
            operator: Equals
            value: [NodePort, LoadBalancer]
