# A JSON patch has no wildcards.
apiVersion: kyverno.io/v1
kind: ClusterPolicy
metadata:
  name: wildcard-in-patch-path
spec:
  rules:
  - name: rule
    match:
      any:
      - resources:
          kinds: [Pod]
    mutate:
      patchesJson6902: |-
        - op: add
          path: /spec/containers/*/imagePullPolicy
          value: Always
