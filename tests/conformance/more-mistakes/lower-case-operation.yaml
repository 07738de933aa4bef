# Operations are in capitals.
apiVersion: kyverno.io/v1
kind: ClusterPolicy
metadata:
  name: lower-case-operation
spec:
  rules:
  - name: rule
    match:
      any:
      - resources:
          kinds: [ConfigMap]
    validate:
      failureAction: Enforce
      message: Not allowed.
      deny:
        conditions:
          any:
          - key: "{{ request.operation }}"
            operator: Equals
            value: delete
