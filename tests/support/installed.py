"""The product as k8s/install.yaml installs it, with processes in place of Pods, under the chart's ServiceAccount."""

import signal
from contextlib import ExitStack, suppress

from proxy.control.webhooks.tokens import Keyring
from tests.support.balancer import Balancer
from tests.support.proxy import Proxy
from tests.support.reviews import pod
from tests.support.waiting import eventually
from tests.tools.programs import ROOT

MANIFESTS = ROOT / "k8s"
NAME = "admission-proxy"
SECRET = f"/api/v1/namespaces/{NAME}/secrets/{NAME}-tls"
LEASE = f"/apis/coordination.k8s.io/v1/namespaces/{NAME}/leases/{NAME}"
VALIDATING = f"/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations/{NAME}"
MUTATING = f"/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations/{NAME}"


def crd(group, kind, plural, versions=("v1",), *, scope="Namespaced", schema=None, status=False):
    common = {
        "served": True,
        "schema": {"openAPIV3Schema": schema or {"type": "object", "x-kubernetes-preserve-unknown-fields": True}},
        "subresources": {"status": {}} if status else {},
    }
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{plural}.{group}"},
        "spec": {
            "group": group,
            "scope": scope,
            "names": {"kind": kind, "plural": plural},
            "versions": [{"name": name, "storage": name == versions[0], **common} for name in versions],
        },
    }


def ready_condition(stored):
    status = stored.get("status", {})
    # Kyverno's CRDs of the CEL kinds keep only the second list.
    conditions = status.get("conditions", []) + status.get("conditionStatus", {}).get("conditions", [])
    return next((each for each in conditions if each["type"] in ("Ready", "WebhookConfigured")), {})


class Installed(ExitStack):
    """Use it in a `with` block. The API server reaches the replicas through our Service, which names a balancer."""

    def __init__(self, cluster, *, crds=True, manifest=True):
        super().__init__()
        self.cluster = cluster
        self._applied = []
        self._keyring = None
        if crds:
            self.add_crds()
        if manifest:
            cluster.kubectl("apply", "--server-side", "-f", MANIFESTS / "install.yaml")
        to_loopback = {"type": "ExternalName", "externalName": "localhost", "selector": None}
        reply = cluster.request("PATCH", f"/api/v1/namespaces/{NAME}/services/{NAME}", {"spec": to_loopback})
        assert reply.ok, reply.message
        self.kubeconfig = cluster.kubeconfig_for(NAME, NAME)
        self.balancer = self.enter_context(Balancer())

    def add_crds(self):
        self.cluster.kubectl("create", "-f", MANIFESTS / "crds.yaml")

    def start(self, *flags, **options):
        """One more replica, once it is ready. Several threads may call it at once."""
        common = ("--register", f"--kubeconfig={self.kubeconfig}", f"--service-port={self.balancer.port}")
        # Under this Lease a leader outlasts a stall of 7 s, and one that dies is replaced within a test's patience.
        replica = self.enter_context(Proxy(*common, "--lease-duration=15s", *flags, **options))
        replica.token = self.token
        self.balancer.replicas.append(replica)
        return replica

    def token(self):
        """What the API server puts before a path, or what it last did if it is away."""
        with suppress(OSError):
            self._keyring = eventually(lambda: Keyring.of(self.cluster.get(VALIDATING)) or self._keyring)
        return self._keyring.prefix

    @property
    def running(self):
        return [replica for replica in self.balancer.replicas if replica.process.poll() is None]

    def leader(self):
        return eventually(lambda: next((each for each in self.running if each.metric("leader")), None))

    def stop_all(self):
        replicas = self.running
        for replica in replicas:
            replica.process.send_signal(signal.SIGINT)  # It skips the shutdown delay.
        assert not any(replica.process.wait(timeout=60) for replica in replicas)
        self.cluster.request("PATCH", LEASE, {"spec": {"holderIdentity": ""}})  # One that is cut off cannot free it.

    def leave_lease_to_the_dead(self, seconds):
        """As after a leader's crash, but for as long as the test wants."""
        reply = self.cluster.request(
            "PATCH", LEASE, {"spec": {"holderIdentity": "dead", "leaseDurationSeconds": seconds}}
        )
        assert reply.ok, reply.message

    def hooks(self, path=VALIDATING):
        """Those for resources, by their names without our suffix."""
        found = (self.cluster.get(path) or {}).get("webhooks", [])
        named = {hook["name"].removesuffix(f".{NAME}"): hook for hook in found}
        for name in ("policies.check", "mutate.begin", "mutate.tidy-dry-run"):
            named.pop(name, None)
        return named

    def resources(self, hook="validate.fail", path=VALIDATING):
        return {name for rule in self.hooks(path).get(hook, {}).get("rules", []) for name in rule["resources"]}

    def store(self, document):
        """Applies a policy object, which `remove_policies` takes away again."""
        self._applied.append(document)
        return self.cluster.apply(document)

    def enforce(self, document, reason="Succeeded"):
        """Applies a policy object and waits until it is Ready."""
        self.store(document)
        self.wait_for_status(document, reason)

    def wait_for_status(self, document, reason):
        def condition():
            stored = self.cluster.get(self.cluster.path_of(document))
            found = ready_condition(stored)
            assert (found.get("reason"), found.get("observedGeneration")) == (reason, stored["metadata"]["generation"])
            return found

        return eventually(condition)

    def remove_policies(self):
        while self._applied:
            self.cluster.delete(self._applied.pop())

    def try_pod(self, namespace="default", **options):
        return self.cluster.create(pod(namespace=namespace, **options), dry_run=True)

    def wait_for_denial(self, text="blocked due to the following policies", namespace="default"):
        eventually(lambda: text in self.try_pod(namespace).message)
