# A Deployment keeps its containers under spec.template.spec.
apiVersion: kyverno.io/v1
kind: ClusterPolicy
metadata:
  name: pod-pattern-on-deployment
spec:
  rules:
  - name: rule
    match:
      any:
      - resources:
          kinds: [Deployment]
    validate:
      failureAction: Enforce
      message: Not allowed.
      pattern:
        spec:
          =(containers):
          - image: "!*:latest"
