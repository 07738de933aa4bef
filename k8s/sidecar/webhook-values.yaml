# Values for k8s/chart, which renders the part that a cluster administrator applies once.
sidecar:
  enabled: true
  name: admission-sidecar
  # These front the neighbour's /check and /inject.
  validatePath: /validate/check
  mutatePath: /mutate/inject
  # Set `rules` to what the neighbour's own webhook configuration matches: it gets every review that is sent.
  ownerGroups: [payments-platform]
