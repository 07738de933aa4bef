apiVersion: v2
name: admission-proxy
description: A Kubernetes admission webhook that runs Kyverno policies unchanged
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.30.0-0"
