# containers needs [] before its field.
apiVersion: kyverno.io/v1
kind: ClusterPolicy
metadata:
  name: list-without-projection
spec:
  rules:
  - name: rule
    match:
      any:
      - resources:
          kinds: [Pod]
    validate:
      failureAction: Enforce
      message: Not allowed.
      deny:
        conditions:
          any:
          - key: "{{ request.object.spec.containers.image || '' }}"
            operator: AnyIn
            value: ["*:latest"]
