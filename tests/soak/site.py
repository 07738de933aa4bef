"""A control plane, a registry and a service, with `serve`, `scan` and `reconcile` under the chart's accounts."""

import random
import subprocess
import tempfile
from contextlib import ExitStack
from pathlib import Path

from proxy.sources.files import bundled_policies
from tests.soak import policies
from tests.soak.audit import flags_to_audit
from tests.soak.faults import ApiLink, FlappingService, await_revision, store_revision
from tests.soak.images import Images
from tests.soak.stalls import Stalls
from tests.soak.stored import bystanders
from tests.soak.traffic import NAMESPACES, ThroughApi, make_pod
from tests.support import reviews
from tests.support.background import BackgroundProcess
from tests.support.cluster import Cluster
from tests.support.installed import MANIFESTS, NAME, Installed
from tests.support.waiting import eventually
from tests.tools.programs import tool

_FLAGS = {
    "scan": ("--scan-interval=1m",),
    "reconcile": ("--resync-interval=1m", "--max-deletes=100000"),
}
"""A pass is rarer than the soak's patience, so that it cannot hide every change that was missed."""


class Site(ExitStack):
    """Use it in a `with` block, which begins once revision 0 is in force."""

    def __init__(self, seed):
        super().__init__()
        self._seed = seed

    def __enter__(self):
        with ExitStack() as on_failure:
            on_failure.push(self)
            self._install()
            self._start()
            on_failure.pop_all()
        return self

    def _install(self):
        self.folder = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="soak-")))
        self.cluster = cluster = self.enter_context(Cluster(self.folder, apiserver_flags=flags_to_audit(self.folder)))
        self.product = self.enter_context(Installed(cluster))
        chart = [tool("helm"), "template", NAME, MANIFESTS / "chart", f"--namespace={NAME}"]
        only_reconcile = ["--set=reconcile.enabled=true", "--show-only=templates/reconcile.yaml"]
        manifest = subprocess.run([*chart, *only_reconcile], check=True, capture_output=True, text=True).stdout
        cluster.kubectl("apply", "--server-side", "-f", "-", input=manifest)
        cluster.start_controllers("--controllers=clusterrole-aggregation,garbagecollector,serviceaccount")
        roles = "/apis/rbac.authorization.k8s.io/v1/clusterroles"
        eventually(
            lambda: all(cluster.get(f"{roles}/{role}")["rules"] for role in ("view", f"{NAME}:reconcile-writes"))
        )
        for namespace in NAMESPACES:
            cluster.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace}})
            cluster.add_default_account(namespace)
            cluster.apply(reviews.config_map("target", namespace=namespace))
        for each in bystanders():
            cluster.apply(each)
        store_revision(cluster, 0)

    def _start(self):
        self.link = self.enter_context(ApiLink(self.cluster))
        self.service, self.images = self.enter_context(FlappingService(self._seed)), self.enter_context(Images())
        common = (f"--allow-egress={self.service.url}", f"--allow-egress={self.images.url}", "--lease-duration=10s")
        self.link.reroute(self.product.kubeconfig)
        flags = ("--policies", bundled_policies(), "--certificate-overlap=5s", "--token-rotation=30s")
        self.proxy = self.product.start(*common, *flags, policies=[policies.classic("file", 0)])
        self.processes = {"serve": self.proxy}
        for command, flags in _FLAGS.items():
            self.link.reroute(kubeconfig := self.cluster.kubeconfig_for(NAME, f"{NAME}-{command}"))
            process = BackgroundProcess(command, f"--kubeconfig={kubeconfig}", *common, *flags)
            self.processes[command] = self.enter_context(process)
        self.stalls = self.enter_context(Stalls(self.proxy.process))
        for policy in policies.steady(self.service.url) + policies.on_images(self.images) + policies.that_write():
            self.product.enforce(policy)
        await_revision(self, 0)
        for probe, is_in_force in (("none", lambda said: "stamp" in said.labels), ("file", lambda said: said.denial)):
            resource = make_pod(random.Random(0), 0, probe)
            eventually(lambda test=is_in_force, resource=resource: test(ThroughApi(self.cluster).send(resource)))
