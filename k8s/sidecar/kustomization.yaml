# What the team applies in its own namespace: kubectl apply -k k8s/sidecar. docs/sidecar.md has the steps.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: payments
resources:
  - rbac.yaml
  - registries.yaml
  - deployment.yaml
  - service.yaml
  - network-policy.yaml
configMapGenerator:
  - name: admission-sidecar-policies
    files: [policies.yaml]
    # The sidecar reloads its policies, so an edit needs no new Pods.
    options: {disableNameSuffixHash: true}
