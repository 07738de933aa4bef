# Every setting of `admission-proxy serve --config FILE`, at its default. A key is also a flag, and a flag wins.
# A key with no value is unset. Durations are Go's (500ms, 1m30s), and sizes are Kubernetes quantities (512Ki, 32Mi).
# Relative paths start from the working directory.

# --- Policies ---

# A file or folder, reloaded when it changes; with none, and no cluster or sidecar use, the bundled set.
policies: []  # each: PATH

# The cluster for lookups and policies; in a Pod, its ServiceAccount.
kubeconfig:  # FILE

# Serve this namespace alone, and confine every policy to it.
namespace:  # NS

# Decide, log and count, but never deny, patch or warn.
shadow: false

# Deadline of each rule, unless its policy sets one.
rule-timeout: 5s

# How many times its size a policy file may grow through YAML aliases.
max-alias-growth: 100

# --- Listeners and TLS ---

# HTTPS address for reviews and probes; port 0 takes a free one.
listen: 127.0.0.1:8443

# HTTP address for /metrics and probes.
metrics-listen:  # HOST:PORT

# Certificate chain, reloaded when it changes.
tls-cert:  # FILE

# The key of tls-cert.
tls-key:  # FILE

# Where to keep the certificate that is made when none is given, so that it outlives the process.
cert-dir:  # DIR

# Require a client certificate signed by this CA; reloaded when it changes.
client-ca:  # FILE

# How long to keep answering after SIGTERM, unready, while traffic moves away.
shutdown-delay: 2s

# Debug (every review), info (denials), warning or error.
log-level: info

# --- Limits ---

# Memory that the process may take; the container's limit, or else 768Mi.
max-memory:  # SIZE

# Largest review body.
max-review-size: 32Mi

# Deepest nesting of a review or a policy file.
max-depth: 200

# Most JSON values and keys in the large reviews being decided.
max-values: 3200000

# Deadline of a review whose URL has no ?timeout=.
review-timeout: 10s

# Most lookups of one rule for one review.
max-lookups: 1000

# Most open connections; at the limit a new one replaces the one that has been idle longest.
max-connections: 2048

# Most bytes of large review bodies held at one time.
max-buffered: 128Mi

# Time that a client has for its TLS handshake, to send a request, and to take the answer.
read-timeout: 10s

# How long a connection may rest between requests; keep it above the API server's 90s.
idle-timeout: 2m

# --- In a cluster ---

# With a cluster, run the policies that are stored in it.
cluster-policies: true

# A namespace whose PolicyExceptions count; wildcards work.
exception-namespace: []  # each: NS

# The memory that the policies of one namespace may take, compiled.
max-namespace-policy-size: 16Mi

# Keep our webhook configurations, certificate, policy status and Events in the cluster.
register: false

# Where the API server reaches us, in place of the Service.
webhook-url:  # URL

# The name of our Service, Lease and webhook configurations.
install-name: admission-proxy

# Our own namespace, which no policy covers; the Pod's, or else admission-proxy.
install-namespace:  # NS

# The port of our Service.
service-port: 443

# How long the API server waits for us.
webhook-timeout: 10s

# The CAs of tls-cert, for the webhooks' caBundle; reloaded when it changes.
webhook-ca:  # FILE

# Leave the caBundle to cert-manager, which takes it from this Certificate; webhook-ca serves until then.
inject-ca-from:  # NS/NAME

# Of the certificates that we make; they are renewed with a third of it left.
certificate-lifetime: 8760h

# How long a replaced CA is still trusted.
certificate-overlap: 10m

# How long after a leader's death another replica takes over.
lease-duration: 10s

# With register, answer only callers that know the token in our webhooks' paths.
caller-token: true

# How often that token changes, and how long a replaced one still counts.
token-rotation: 1m

# With register, record violations as Events.
events: true

# --- Exclusions ---

# A namespace that no policy covers; wildcards work.
exclude-namespace: []  # each: NS

# A user whose requests no policy covers; wildcards work, and !NAME takes one back in.
exclude-user: []  # each: NAME

# The same for a group.
exclude-group: []  # each: NAME

# Objects that no policy covers, as Kyverno's [Kind,namespace,name].
resource-filter: []  # each: FILTER

# Run only the cluster's policies whose labels match.
policy-selector:  # LABELS

# --- Lookups in the cluster ---

# Read the API server live for every lookup.
no-watch-cache: false

# Memory for all cached data, and the most that one list may take.
max-cache-size: 256Mi

# The same for the policies of one namespace.
max-tenant-cache-size: 16Mi

# Watches that feed the cache. Past it, lookups read live.
max-watches: 256

# The same for the policies of one namespace.
max-tenant-watches: 16

# How long a watch goes on after its last use.
watch-idle: 10m

# How long the last synced data serves while the API server cannot be reached.
max-stale: 5m

# --- Calls to services ---

# An origin that a variable may become and the egress listener may reach, such as https://*.example.com; loopback needs
# its exact origin.
allow-egress: []  # each: ORIGIN

# Hold origins that a policy writes out to allow-egress as well.
egress-strict: false

# Largest reply of a service, decoded.
max-reply-size: 2Mi

# --- Image registries ---

# A Docker config file, read again when it changes; default $DOCKER_CONFIG/config.json.
registry-credentials: []  # each: FILE

# Also log in with a Pod's imagePullSecrets; needs the right to get Secrets.
use-pull-secrets: false

# A Sigstore trusted_root.json, in place of the public one that is built in.
trusted-root:  # FILE

# Refresh the trusted root from this TUF repository, such as https://tuf-repo-cdn.sigstore.dev.
tuf-mirror:  # URL

# The root.json of tuf-mirror, if that is not the public Sigstore's.
tuf-root:  # FILE

# --- The neighbour webhook ---

# A webhook that gets every review that we allow: /validate/REST and /mutate/REST go to URL/REST.
upstream:  # URL

# The CA of the upstream's certificate, reloaded when it changes.
upstream-ca:  # FILE

# The name that the upstream's certificate is for, if it is not the URL's host.
upstream-server-name:  # NAME

# Deadline of a call to the upstream, within the review's own.
upstream-timeout: 5s

# Fail denies when the upstream gives no valid answer; Ignore warns.
upstream-failure-policy: Fail

# Largest answer of the upstream.
max-upstream-reply: 8Mi

# --- The egress listener ---

# Loopback address of a forward proxy that passes only the origins of allow-egress.
egress-listen:  # HOST:PORT

# Most open connections to the egress listener.
egress-max-connections: 256

# How long such a connection may carry nothing.
egress-idle-timeout: 1m
