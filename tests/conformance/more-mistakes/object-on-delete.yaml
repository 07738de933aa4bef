# No mistake here: between braces, request.object is the old object of a DELETE.
apiVersion: kyverno.io/v1
kind: ClusterPolicy
metadata:
  name: object-on-delete
spec:
  rules:
  - name: rule
    match:
      any:
      - resources:
          kinds: [ConfigMap]
          operations: [DELETE]
    validate:
      failureAction: Enforce
      message: Not allowed.
      deny:
        conditions:
          any:
          - key: "{{ request.object.metadata.labels.protected || '' }}"
            operator: Equals
            value: "yes"
