# The label's key needs quotes.
apiVersion: kyverno.io/v1
kind: ClusterPolicy
metadata:
  name: dotted-label-unquoted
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
          - key: "{{ request.object.metadata.labels.example.com || '' }}"
            operator: Equals
            value: legacy
