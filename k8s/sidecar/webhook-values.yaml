# Values for k8s/chart, which renders the part that a cluster administrator applies once.
sidecar:
  enabled: true
  name: admission-sidecar
  # These front the neighbour's /check and /inject.
  validatePath: /validate/check
  mutatePath: /mutate/inject
  ownerGroups: [payments-platform]
