# Dry-run Pod creates from inside a cluster: kubectl apply -k k8s/load. docs/load-testing.md has the steps.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: admission-load
resources:
  - job.yaml
configMapGenerator:
  - name: admission-load
    files: [admission.js]
