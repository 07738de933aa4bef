"""A control plane with the CRDs and the proxy, and an administrator named as in a kind cluster."""

import base64
import json
import os
import re
import shlex
import subprocess
import tempfile
import time
from pathlib import Path

from cryptography import x509

from proxy.policy.kind_registry import KYVERNO_GROUPS
from tests.chainsaw.api import AdminApi
from tests.chainsaw.reading import load
from tests.support.cluster import Cluster
from tests.support.pki import key_pem
from tests.support.ports import free_port
from tests.support.waiting import eventually
from tests.tools.programs import tool

ADMINISTRATORS = "kubeadm:cluster-admins"
WITHOUT_WORKLOADS = "*,-deployment,-replicaset,-replicationcontroller,-statefulset,-daemonset,-job,-cronjob"
# What controllers and scripts leave in a namespace, owners first.
SWEPT = {
    "apps/v1": ["Deployment", "StatefulSet", "DaemonSet", "ReplicaSet"],
    "batch/v1": ["CronJob", "Job"],
    "v1": ["ReplicationController", "Pod", "Service", "PersistentVolumeClaim", "ConfigMap", "Secret", "Event"],
}


class ControlPlane:
    """Everything that it starts ends with `stack`."""

    def __init__(self, options, stack):
        self.folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="chainsaw-"))).resolve()
        self.cluster = stack.enter_context(Cluster(self.folder))
        self.env = {"PATH": f"{Path(tool('kubectl')).parent}:{os.environ['PATH']}", "HOME": str(self.folder)}
        self._log_in()
        self._start_controllers(options.workloads)
        for file in (file for each in options.crds for file in sorted(each.rglob("*.yaml"))):
            for crd in load(file):
                crd["spec"].pop("conversion", None)
                self.api.call("POST", self.api.collection(crd, None), crd)
        self.api.call("POST", "/api/v1/namespaces", {"metadata": {"name": "kyverno"}})
        self.version = self.api.call("GET", "/version").body
        self._start_product(options, stack)
        self._policy_kinds = self._served_policy_kinds()
        self._own_namespaces = self._namespaces()

    def _log_in(self):
        name = x509.Name.from_rfc4514_string(f"CN=kubernetes-admin,O={ADMINISTRATORS}")
        certificate, key = self.cluster.authority.issue(subject=name)
        (self.folder / "user.crt").write_bytes(certificate)
        (self.folder / "user.key").write_bytes(key)
        authority = {"certificate-authority-data": base64.b64encode(self.cluster.authority.pem).decode()}
        user = {"client-certificate": f"{self.folder}/user.crt", "client-key": f"{self.folder}/user.key"}
        self._kubeconfig = {
            "current-context": "chainsaw",
            "clusters": [{"name": "chainsaw", "cluster": authority | {"server": self.cluster.server}}],
            "users": [{"name": "chainsaw", "user": user}],
            "contexts": [{"name": "chainsaw", "context": {"cluster": "chainsaw", "user": "chainsaw"}}],
        }
        grant = ("--clusterrole=cluster-admin", f"--group={ADMINISTRATORS}")
        self.cluster.kubectl("create", "clusterrolebinding", ADMINISTRATORS, *grant)
        self.api = AdminApi(self.cluster.port, self.folder)

    def _start_controllers(self, workloads):
        # Tests make users through CertificateSigningRequests, so the controller manager has to sign.
        (self.folder / "ca.key").write_bytes(key_pem(self.cluster.authority.key))
        self.cluster.start_controllers(
            "--kube-api-qps=200",
            "--kube-api-burst=400",
            f"--controllers={'*' if workloads else WITHOUT_WORKLOADS}",
            f"--cluster-signing-cert-file={self.cluster.ca_file}",
            f"--cluster-signing-key-file={self.folder / 'ca.key'}",
        )

    def _start_product(self, options, stack):
        address = f"127.0.0.1:{free_port()}"
        common = ["--kubeconfig", self.cluster.kubeconfig, "--install-namespace", "kyverno"]
        common += ["--exception-namespace", options.exception_namespace, "--egress-strict"]
        serve = ["serve", "--register", "--listen", address, "--webhook-url", f"https://{address}"]
        serve += ["--shutdown-delay=0s", "--metrics-listen=127.0.0.1:0", *shlex.split(options.serve_flags)]
        self.log = options.out.with_suffix(".log")
        log = stack.enter_context(self.log.open("w"))
        self._processes = []
        for words in (serve, *map(shlex.split, options.also)):
            process = subprocess.Popen([*shlex.split(options.proxy), *words, *common], stdout=log, stderr=log)
            self._processes.append(stack.enter_context(process))
            stack.callback(process.terminate)

        def registered():
            self.check_alive()
            hooks = self.cluster.get("/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations")
            return any(each.get("webhooks") for each in hooks["items"])

        eventually(registered, 180)
        time.sleep(2)  # The API server takes up new CRDs and webhooks a moment after it stores them.

    def check_alive(self):
        for process in self._processes:
            if process.poll() is not None:
                raise SystemExit(
                    f"{shlex.join(map(str, process.args))} ended with {process.returncode}: see {self.log}"
                )

    def fresh_kubeconfig(self):
        """Scripts change their kubeconfig, so each gets a new one."""
        path = self.folder / "script-kubeconfig"
        path.write_text(json.dumps(self._kubeconfig))
        return path

    def _served_policy_kinds(self):
        groups = [self.cluster.get(f"/apis/{group}") for group in KYVERNO_GROUPS]
        kinds = {
            each["kind"] + group["name"]: {"apiVersion": version["groupVersion"], "kind": each["kind"]}
            for group in groups
            for version in reversed(group["versions"])
            for each in self.cluster.get(f"/apis/{version['groupVersion']}")["resources"]
        }
        return list(kinds.values())

    def _namespaces(self):
        return {each["metadata"]["name"] for each in self.api.find({"apiVersion": "v1", "kind": "Namespace"})}

    def policies(self):
        return [each for kind in self._policy_kinds for each in self.api.find(kind)]

    def clean(self, created, sweep):
        """Empties and finalizes namespaces itself, since the namespace controller takes seconds for each."""
        api = self.api
        policies = [path for path in created if path.split("/")[2] in KYVERNO_GROUPS]
        for path in [api.path(each) for each in self.policies()] if sweep else policies:
            api.remove(path)
        doomed = self._namespaces() - self._own_namespaces
        for name in doomed:
            api.remove(f"/api/v1/namespaces/{name}")
        swept = [{"apiVersion": version, "kind": kind} for version in SWEPT for kind in SWEPT[version] if sweep]
        paths = [api.collection(kind, name) for name in (*doomed, "default") for kind in swept]
        for path in reversed(created):
            place = re.search("/namespaces/([^/]+)/", path)
            if place and place[1] in doomed:
                paths.append(path.rpartition("/")[0])
            elif path not in policies and not re.fullmatch("/api/v1/namespaces/[^/]+", path):
                api.remove(path)
        for path in dict.fromkeys(paths):
            api.remove(path, "?fieldSelector=metadata.name!=kubernetes,metadata.name!=kube-root-ca.crt")
        for name in doomed:
            if stored := api.call("GET", f"/api/v1/namespaces/{name}").body:
                api.call("PUT", f"/api/v1/namespaces/{name}/finalize", stored | {"spec": {}})
        if any("/customresourcedefinitions/" in path for path in created):
            api.kinds.clear()
