apiVersion: kyverno.io/v2
kind: PolicyException
metadata:
  name: shop-legacy
  namespace: policy-exceptions
  annotations:
    admission-proxy/expires: "2035-01-01T00:00:00Z"
spec:
  exceptions:
    - policyName: no-latest
      ruleNames: [image-tag, autogen-image-tag]
  match:
    any:
      - resources:
          kinds: [Deployment]
          namespaces: [shop]
          names: [legacy]
      - resources:
          kinds: [Pod]
          namespaces: [shop]
          names: [legacy-*]
