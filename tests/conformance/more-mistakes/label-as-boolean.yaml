# No mistake here: a merge writes the value of a label as text.
apiVersion: kyverno.io/v1
kind: ClusterPolicy
metadata:
  name: label-as-boolean
spec:
  rules:
  - name: rule
    match:
      any:
      - resources:
          kinds: [Pod]
    mutate:
      patchStrategicMerge:
        metadata:
          labels:
            injected: true
