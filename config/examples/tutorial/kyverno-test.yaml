apiVersion: cli.kyverno.io/v1alpha1
kind: Test
metadata:
  name: require-team
policies: [require-team.yaml]
resources: [good-pod.yaml, bad-pod.yaml]
results:
  - {policy: require-team, rule: team-label, kind: Pod, resources: [cart], result: pass}
  - {policy: require-team, rule: team-label, kind: Pod, resources: [web], result: fail}
