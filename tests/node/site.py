"""The installation on the node, and the steps that several stages take."""

import io
import json
import re
import shutil
import subprocess
import tarfile
import threading
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path

from tests.node import machine
from tests.node.machine import PATIENCE, until
from tests.support.installed import NAME, ready_condition
from tests.support.reviews import label_policy, pod
from tests.tools.manifests import helm
from tests.tools.programs import ROOT

RELEASE = "daf49c4"
DENIAL = "label team is required"
REPLICAS = "app.kubernetes.io/component=webhook"
_PROBE = re.compile(r"^( +)(httpGet: .*\n)(?:\1\w+: \d+\n)*", re.MULTILINE)
_SLOW_PROBE = r"\1\2\1periodSeconds: 4\n\1timeoutSeconds: 30\n\1failureThreshold: 150\n"
_FRESH_BYTECODE = """
USER 0
RUN python3 -m compileall -fq --invalidation-mode unchecked-hash /opt/admission-proxy/lib /usr/lib/python3.*
USER 65532:65532
"""


def released_sources():
    folder = machine.CACHE / "released"
    archive = subprocess.run(["git", "-C", ROOT, "archive", RELEASE], capture_output=True, check=True).stdout
    with tarfile.open(fileobj=io.BytesIO(archive)) as files:
        files.extractall(folder, filter="data")
    # With the release's stale bytecode, an emulated replica misses its startup probe.
    with (folder / "Dockerfile").open("a") as dockerfile:
        dockerfile.write(_FRESH_BYTECODE)
    return folder


class Site:
    def __init__(self, *, slow_probes=False):
        self._slow_probes = slow_probes
        self.cluster = machine.RunningCluster()
        self.kubectl = self.cluster.kubectl

    @cached_property
    def tag(self):
        """Of this checkout's image, once the node holds it."""
        tag = machine.build_image(ROOT)
        machine.load_image(tag)
        return tag

    def release(self):
        """The released chart, and the tag of its image."""
        folder = released_sources()
        tag = machine.build_image(folder)
        machine.load_image(tag)
        return self.manifests(folder, "chart"), tag

    @cached_property
    def chart(self):
        return self.manifests(ROOT, "chart")

    def manifests(self, project, name):
        """A folder of the project's k8s/, or a copy of it with slow probes."""
        if not self._slow_probes:
            return project / "k8s" / name
        copy = machine.RUN / "manifests" / project.name / name
        shutil.rmtree(copy, ignore_errors=True)
        shutil.copytree(project / "k8s" / name, copy)
        for path in filter(Path.is_file, copy.rglob("*")):
            path.write_text(_PROBE.sub(_SLOW_PROBE, path.read_text()))
        return copy

    def helm(self, *arguments, check=True):
        return helm(*arguments, f"--kubeconfig={self.cluster.kubeconfig}", f"--namespace={NAME}", check=check)

    def values(self):
        """Those that the release was given, or None if there is no release."""
        done = self.helm("get", "values", NAME, "--output=json", check=False)
        return None if done.returncode else json.loads(done.stdout)

    def install(self, chart, tag):
        self.helm("install", NAME, chart, "--create-namespace", f"--set-string=image.tag={tag}")
        self.roll_out()

    def upgrade(self, *flags):
        self.helm(
            "upgrade", NAME, self.chart, "--reset-then-reuse-values", f"--set-string=image.tag={self.tag}", *flags
        )
        self.roll_out()

    def uninstall(self):
        if self.values() is not None:
            self.helm("uninstall", NAME, f"--timeout={PATIENCE}s")
        until(lambda: not self.pods(), "our Pods to go")

    def ensure_enforcing(self):
        """So that any stage can be run alone."""
        if (values := self.values()) is None:
            self.install(self.chart, self.tag)
        elif values["image"]["tag"] != self.tag:
            self.upgrade()
        # One that restarted has already failed an earlier stage.
        for each in filter(_restarts, self.pods()):
            self.kubectl("delete", "pod", each["metadata"]["name"], f"--namespace={NAME}")
        self.roll_out()
        self.enforce_label()

    def enforce_label(self):
        self.store_until_ready(label_policy(match={"resources": {"kinds": ["Pod"], "namespaces": ["default"]}}))
        until(lambda: DENIAL in self.try_bad_pod().message, "a denial")

    def store_until_ready(self, policy):
        path = self.cluster.path_of(self.cluster.apply(policy))
        until(lambda: ready_condition(self.cluster.get(path)).get("status") == "True", f"{path} to be Ready")

    def try_good_pod(self):
        return self.cluster.create(pod(labels={"team": "a"}), dry_run=True)

    def try_bad_pod(self):
        return self.cluster.create(pod(), dry_run=True)

    def pods(self, selector="", namespace=NAME):
        return self.cluster.get(f"/api/v1/namespaces/{namespace}/pods?labelSelector={selector}")["items"]

    def roll_out(self, namespace=NAME):
        """Waits until every Deployment has only new Pods, all ready, none of which has ever restarted."""

        def settled():
            pods = self.pods(namespace=namespace)
            for each in pods:
                assert not _restarts(each), f"{each['metadata']['name']} restarted: {_restarts(each)}"
            deployments = self.cluster.get(f"/apis/apps/v1/namespaces/{namespace}/deployments")["items"]
            wanted = sum(each["spec"]["replicas"] for each in deployments)
            return all(map(_is_rolled_out, deployments)) and len(pods) == sum(map(_is_ready, pods)) == wanted

        until(settled, f"the Deployments of {namespace}")

    @contextmanager
    def steady_writes(self):
        """Good and bad Pods in turn for the length of the block. None may get another verdict, or none."""
        done, good, bad = threading.Event(), [], []

        def write():
            while not done.wait(0.5):
                good.append(self.try_good_pod())
                bad.append(self.try_bad_pod())

        writer = threading.Thread(target=write)
        writer.start()
        try:
            until(lambda: bad, "the first writes")
            yield
            assert writer.is_alive()
        finally:
            done.set()
            writer.join()
        wrong = [reply.message for reply in good if not reply.ok]
        wrong += [reply.message or "a bad Pod was admitted" for reply in bad if DENIAL not in reply.message]
        print(f"  {len(good) + len(bad)} writes, {len(wrong)} with a wrong answer", flush=True)
        assert not wrong, wrong[:5]

    def save_logs(self, folder):
        folder.mkdir(parents=True, exist_ok=True)
        for each in self.cluster.get("/api/v1/pods")["items"]:
            name, namespace = each["metadata"]["name"], each["metadata"]["namespace"]
            read = ("logs", name, f"--namespace={namespace}", "--all-containers", "--prefix", "--ignore-errors")
            (folder / f"{name}.log").write_text(self.kubectl(*read, "--request-timeout=30s", check=False).stdout)

    def describe(self):
        warnings = ("get", "events", "--all-namespaces", "--field-selector=type=Warning", "--sort-by=.lastTimestamp")
        lines = self.kubectl(*warnings, check=False).stdout.splitlines()[-15:]
        return self.kubectl("get", "pods", "--all-namespaces", check=False).stdout + "\n".join(lines)


def _restarts(stored):
    containers = (*stored["status"].get("initContainerStatuses", ()), *stored["status"].get("containerStatuses", ()))
    return [each["lastState"] for each in containers if each["restartCount"]]


def _is_rolled_out(deployment):
    status = deployment["status"]
    counts = {status.get(each) for each in ("replicas", "updatedReplicas", "readyReplicas")}
    seen = status.get("observedGeneration") == deployment["metadata"]["generation"]
    return seen and counts == {deployment["spec"]["replicas"]}


def _is_ready(stored):
    conditions = {each["type"]: each["status"] for each in stored["status"].get("conditions", ())}
    return conditions.get("Ready") == "True" and "deletionTimestamp" not in stored["metadata"]
