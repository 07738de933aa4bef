# Whole folders are given, since a changed file by itself may be a test's object, a values file or a kustomize patch.
- id: admission-proxy-check
  name: check Kyverno policies
  description: Fails for a policy that does not run, or that looks like a mistake. Give `args` as [POLICIES].
  entry: admission-proxy check --strict --quiet
  args: [policies]
  language: python
  files: ^policies/.*\.(ya?ml|json)$
  pass_filenames: false

- id: admission-proxy-apply
  name: judge manifests by Kyverno policies
  description: Fails for a manifest that breaks a policy. Give `args` as [POLICIES, --resource, MANIFESTS].
  entry: admission-proxy apply --fail-only
  args: [policies, --resource, manifests]
  language: python
  files: ^(policies|manifests)/.*\.(ya?ml|json)$
  pass_filenames: false
