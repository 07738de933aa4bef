# The field is username.
apiVersion: kyverno.io/v1
kind: ClusterPolicy
metadata:
  name: user-info-misspelt
spec:
  background: false
  rules:
  - name: rule
    match:
      any:
      - resources:
          kinds: [Secret]
    validate:
      failureAction: Enforce
      message: Not allowed.
      deny:
        conditions:
          any:
          - key: "{{ request.userInfo.userName || '' }}"
            operator: Equals
            value: mallory
