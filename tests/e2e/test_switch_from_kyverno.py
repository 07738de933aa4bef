"""The steps that `migrate` prints, run as printed against a stand-in for Kyverno, under constant writes."""

import json
import os
import subprocess
import sys
import threading
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest

from tests.support.balancer import Balancer
from tests.support.cluster import Cluster
from tests.support.installed import NAME
from tests.support.kyverno import mark_ready
from tests.support.kyverno_stand_in import TOLERATION, KyvernoStandIn, cluster_role, rule, write_chart
from tests.support.proxy import Proxy
from tests.support.reviews import label_policy, pod, policy
from tests.support.steady_writes import SteadyWrites
from tests.support.waiting import eventually
from tests.tools.programs import ROOT, tool

CRDS = ROOT.parent / "shared" / "chainsaw" / "kyverno-1.19-crds"
pytestmark = [pytest.mark.slow, pytest.mark.skipif(not CRDS.is_dir(), reason="Kyverno's CRDs are not at hand")]

# Each write of a large CRD costs the API server seconds, so our chart is left to bring the others.
KYVERNOS_CRDS = ("kyverno.io_clusterpolicies", "kyverno.io_policyexceptions", "policies.kyverno.io_validatingpolicies")
OUR_DEPLOYMENT = f"/apis/apps/v1/namespaces/{NAME}/deployments/{NAME}"
ON_CREATE = {"any": [{"resources": {"kinds": ["Pod"], "operations": ["CREATE"]}}]}


def stored_policies():
    labels = label_policy()
    append = json.dumps([{"op": "add", "path": "/spec/tolerations/-", "value": TOLERATION}])
    volumes = {"name": "volumes", "apiCall": {"urlPath": "/api/v1/persistentvolumes", "jmesPath": "length(items)"}}
    too_many = {"conditions": {"all": [{"key": "{{ volumes }}", "operator": "GreaterThan", "value": 9}]}}
    quota = {
        "apiVersion": "v1",
        "kind": "ResourceQuota",
        "name": "quota",
        "namespace": "{{ request.object.metadata.name }}",
    }
    exception = {
        "apiVersion": "kyverno.io/v2",
        "kind": "PolicyException",
        "metadata": {"name": "legacy", "namespace": "exceptions"},
        "spec": {
            "exceptions": [{"policyName": labels["metadata"]["name"], "ruleNames": ["*"]}],
            "match": {"any": [{"resources": {"kinds": ["Pod"], "names": ["legacy"]}}]},
        },
    }
    return [
        labels,
        exception,
        policy("tolerate", match=ON_CREATE, mutate={"patchesJson6902": append}),
        policy(
            "volumes",
            match=ON_CREATE,
            context=[volumes],
            validate={"message": "{{ volumes }} volumes", "deny": too_many},
        ),
        policy("quota", kinds=["Namespace"], generate=quota | {"data": {"spec": {"hard": {"services": "9"}}}}),
    ]


class Node(ExitStack):
    """Runs our Deployment as processes, with its arguments and its account, and rolls it when they change."""

    def __init__(self, cluster):
        super().__init__()
        self._cluster = cluster
        self.balancer = self.enter_context(Balancer())
        self.arguments = None

    def reconcile(self):
        deployment = self._cluster.get(OUR_DEPLOYMENT)
        arguments = deployment and deployment["spec"]["template"]["spec"]["containers"][0]["args"]
        if arguments == self.arguments:
            return
        flags = [each for each in arguments[1:] if not each.startswith(("--listen", "--metrics-listen"))]
        flags += [
            f"--kubeconfig={eventually(lambda: self._cluster.kubeconfig_for(NAME, NAME))}",
            f"--webhook-url=https://127.0.0.1:{self.balancer.port}",
        ]
        old = list(self.balancer.replicas)
        for _ in range(2):
            self.balancer.replicas.append(self.enter_context(Proxy(*flags)))
        assert [replica.stop() for replica in old] == [0] * len(old)
        mark_ready(self._cluster, deployment, replicas=deployment["spec"]["replicas"])
        self.arguments = arguments


@contextmanager
def repeating(step):
    done, failures = threading.Event(), []

    def repeat():
        try:
            while not done.wait(0.3):
                step()
        except Exception as error:
            failures.append(error)
            raise

    thread = threading.Thread(target=repeat)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()
    assert not failures


def shell_in(folder, cluster):
    (folder / "k8s").symlink_to(ROOT / "k8s")
    program = folder / "admission-proxy"
    program.write_text(f'#!/bin/sh\nPYTHONPATH="{ROOT}" exec "{sys.executable}" -m proxy "$@"\n')
    program.chmod(0o700)
    path = [str(folder), *(str(Path(tool(name)).parent) for name in ("helm", "kubectl")), os.environ["PATH"]]
    environment = {
        "PATH": os.pathsep.join(path),
        "KUBECONFIG": str(cluster.kubeconfig),
        "HOME": str(folder),
        "IMAGE": NAME,
    }

    def shell(command):
        done = subprocess.run(["sh", "-ec", command], cwd=folder, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, f"{command}\n{done.stderr}"
        return done.stdout

    return shell


@pytest.mark.timeout(900)
def test_the_switch_loses_no_policy_refuses_no_good_write_and_admits_no_bad_one(tmp_path):
    write_chart(tmp_path / "kyverno", [CRDS / f"{name}.yaml" for name in KYVERNOS_CRDS])
    with ExitStack() as stack:
        cluster = stack.enter_context(Cluster(tmp_path / "cluster"))
        # With no Deployment controller, the test can say which Deployments are ready.
        cluster.start_controllers("--controllers=clusterrole-aggregation-controller,serviceaccount-controller")
        shell = shell_in(tmp_path, cluster)
        shell("helm install kyverno ./kyverno -n kyverno --create-namespace")
        shell("for each in cni exceptions; do kubectl create namespace $each; done")
        shell("kubectl create rolebinding admins --clusterrole=admin --user=alice")
        labelled = {"rbac.kyverno.io/aggregate-to-admission-controller": "true"}
        cluster.apply(cluster_role("priorities", [rule("scheduling.k8s.io", "priorityclasses", "list")], labelled))
        policies = [cluster.apply(each) for each in stored_policies()]
        kyverno, node = stack.enter_context(KyvernoStandIn(cluster, tmp_path)), stack.enter_context(Node(cluster))
        stack.enter_context(repeating(kyverno.reconcile))
        stack.enter_context(repeating(node.reconcile))

        def attempt(name="web", namespace="default", **metadata):
            return cluster.create(
                pod() | {"metadata": {"name": name, "namespace": namespace, **metadata}}, dry_run=True
            )

        def assert_verdicts():
            assert attempt("legacy").ok and attempt("debug-1").ok and attempt(namespace="cni").ok
            assert attempt(labels={"team": "a"}).body["spec"]["tolerations"].count(TOLERATION) == 1
            assert "blocked" in attempt().message
            assert "blocked" in attempt(selfLink="admission-proxy:{}").message

        def follow(commands):
            for command in commands:
                shell(command)
            writes.go_on()
            assert_verdicts()

        eventually(lambda: assert_verdicts() is None)
        report, steps = shell("admission-proxy migrate"), json.loads(shell("admission-proxy migrate -o json"))["steps"]
        print(report)
        assert all(f" {command}\n" in report for step in steps for command in step["commands"] + step["way_back"])
        assert "Messages that become [redacted]" in report
        _, install, validate, enforce, retire, remove, tidy = steps
        with SteadyWrites(cluster) as writes:
            for step in steps[:5]:
                follow(step["commands"])
                if step is install:
                    assert not any("status" in cluster.get(cluster.path_of(each)) for each in policies)
            for step in (retire, enforce, validate):
                follow(step["way_back"])
            calls = kyverno.mutations
            writes.go_on()
            assert kyverno.mutations > calls
            for step in (validate, enforce):
                follow(step["commands"])
            calls = kyverno.mutations
            writes.go_on()
            assert kyverno.mutations == calls
            for step in (retire, remove):
                follow(step["commands"])
            assert not kyverno.is_up and attempt(namespace="kyverno").ok
            follow(tidy["commands"])
            eventually(lambda: "blocked" in attempt(namespace="kyverno").message)

        pods = cluster.get("/api/v1/namespaces/default/pods")["items"]
        assert {each["spec"]["tolerations"].count(TOLERATION) for each in pods} == {1}
        print(f"{len(pods)} good Pods were written, and as many bad ones refused")
        for each in policies:
            now = cluster.get(cluster.path_of(each))
            assert (now["metadata"]["uid"], now["spec"]) == (each["metadata"]["uid"], each["spec"])
        assert "kyverno-" not in shell(
            "kubectl get validatingwebhookconfigurations,mutatingwebhookconfigurations -o name"
        )
        shell("kubectl auth can-i create policies.kyverno.io --as=alice")
        shell(f"kubectl auth can-i list priorityclasses --as=system:serviceaccount:{NAME}:{NAME}")

        for command in (*tidy["way_back"], *remove["way_back"]):
            shell(command.replace("REVISION", "1"))
        eventually(lambda: attempt(labels={"team": "a"}).ok and kyverno.mutations > calls)
        eventually(lambda: assert_verdicts() is None)
