- id: admission-proxy-check
  name: check Kyverno policies
  description: Fails for a policy that does not run, or that looks like a mistake. Set `files` to your policies.
  entry: admission-proxy check --strict --quiet
  language: python
  files: ^policies/.*\.(ya?ml|json)$
  exclude: (^|/)(\.|kyverno-test\.yaml$|kustomization\.ya?ml$)
  require_serial: true

- id: admission-proxy-apply
  name: judge manifests by Kyverno policies
  description: Fails for a changed manifest that breaks a policy. Give `args` as [POLICIES, --resource].
  entry: admission-proxy apply --fail-only
  args: [policies, --resource]
  language: python
  files: ^manifests/.*\.(ya?ml|json)$
  require_serial: true
