# The rule is called rule.
apiVersion: kyverno.io/v1
kind: ClusterPolicy
metadata:
  name: exception-for-unknown-rule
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
      pattern:
        metadata:
          labels:
            team: "?*"
---
apiVersion: kyverno.io/v2
kind: PolicyException
metadata:
  name: legacy
  namespace: policy-exceptions
spec:
  exceptions:
  - policyName: exception-for-unknown-rule
    ruleNames: [rules]
  match:
    any:
    - resources:
        kinds: [Pod]
        names: [legacy-*]
