"""`admission-proxy reconcile` as a process, and the policies and objects that its tests share."""

import subprocess
import tempfile
from pathlib import Path

from tests.support.proxy import COMMAND, Proxy, write_documents
from tests.support.waiting import eventually


class Reconciling(Proxy):
    """Use it in a `with` block. `home` is the namespace of its ledger. It can be killed and started again."""

    def __init__(self, cluster, home, *flags, kubeconfig=None, policies=None, wait=True):
        self._cluster, self._home = cluster, home
        self._temporary = tempfile.TemporaryDirectory(prefix="reconcile-")
        self.folder = Path(self._temporary.name)
        self.policy_file = self.folder / "policies.yaml"
        self._wait = wait
        self._flags = [f"--kubeconfig={kubeconfig or cluster.kubeconfig}", f"--install-namespace={home}", *flags]
        if policies is not None:
            write_documents(self.policy_file, policies)
            self._flags += [f"--policies={self.policy_file}", "--no-cluster-policies"]

    def __enter__(self):
        try:
            self.start(wait=self._wait)
        except BaseException as error:
            self.__exit__(type(error))
            raise
        return self

    def start(self, *, wait=True):
        """With `wait`, it returns once every trigger has been looked at."""
        with (self.folder / "log").open("ab") as log:
            earlier = len(self.logs("started"))
            command = [*COMMAND, "reconcile", *self._flags, "--metrics-listen=127.0.0.1:0"]
            self.process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
        started = eventually(lambda: self._alive() and self.logs("started")[earlier:], timeout=90)[0]
        self.metrics_port = int(started["metrics_address"].rpartition(":")[2])
        if wait:
            eventually(lambda: self._alive() and self.metric("reconcile_caught_up"), timeout=150)

    def crash(self):
        """Kills it, and frees its Lease so that the next need not wait."""
        self.kill()
        lease = f"/apis/coordination.k8s.io/v1/namespaces/{self._home}/leases/admission-proxy-reconcile"
        self._cluster.request("PATCH", lease, {"spec": {"holderIdentity": ""}})

    def dry_run(self):
        return subprocess.run(
            [*COMMAND, "reconcile", *self._flags, "--dry-run"], capture_output=True, text=True, timeout=150
        )

    @property
    def writes(self):
        """Those that this run has sent about users' objects, well or not."""
        return self.metric("reconcile_writes_total")

    def wait_for_trouble(self, reason, text=""):
        return eventually(
            lambda: [each for each in self.logs("not reconciled", reason=reason) if text in each["cause"]]
        )[-1]


def config_map(namespace, name, data=None, *, kind="ConfigMap", labels=None, annotations=None):
    metadata = {"namespace": namespace, "name": name, "labels": labels or {}, "annotations": annotations or {}}
    return {"apiVersion": "v1", "kind": kind, "metadata": metadata, "data": data or {}}


def generating(name, label, generate, *, namespace="", kinds=("ConfigMap",), **rule):
    """A policy whose triggers have the label `role: LABEL`. It makes NAME-made beside each, unless told otherwise."""
    target = {
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "name": "{{request.object.metadata.name}}-made",
        "namespace": namespace or "{{request.object.metadata.namespace}}",
        "synchronize": True,
    }
    match = {"any": [{"resources": {"kinds": list(kinds), "selector": {"matchLabels": {"role": label}}}}]}
    return {
        "apiVersion": "kyverno.io/v1",
        "kind": "Policy" if namespace else "ClusterPolicy",
        "metadata": {"name": name} | ({"namespace": namespace} if namespace else {}),
        "spec": {"rules": [{"name": "make", "match": match, "generate": target | generate} | rule]},
    }


ECHO = {"data": {"data": {"value": "{{request.object.data.value}}"}}}
"""The `generate` of a ConfigMap that holds its trigger's value."""
