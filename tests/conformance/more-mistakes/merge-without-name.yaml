# A container is merged by its name.
apiVersion: kyverno.io/v1
kind: ClusterPolicy
metadata:
  name: merge-without-name
spec:
  rules:
  - name: rule
    match:
      any:
      - resources:
          kinds: [Pod]
    mutate:
      patchStrategicMerge:
        spec:
          containers:
          - imagePullPolicy: Always
