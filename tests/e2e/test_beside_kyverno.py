"""A cluster whose policy CRDs are not ours, come late and change, and the other ways of running in one."""

import asyncio
from base64 import b64decode, b64encode
from contextlib import asynccontextmanager

import pytest

from proxy.control.stamps.format import TTL_LABEL, TTL_STAMP, beacon_place
from proxy.kube import discovery_poller
from proxy.kube.client import KubeClient
from proxy.kube.installation import Installation
from proxy.model.request import Request
from proxy.model.rule import Phase
from proxy.model.webhook_path import FailurePolicy
from proxy.review.routing import Delivery, choose_steps
from tests.support.cluster import Cluster
from tests.support.in_process import in_process
from tests.support.installed import MUTATING, NAME, SECRET, VALIDATING, Installed, crd, ready_condition
from tests.support.kyverno import running_kyverno
from tests.support.pki import Authority
from tests.support.ports import free_port
from tests.support.proxy import Proxy
from tests.support.relay import Relay
from tests.support.reviews import label_policy, pod, policy, review
from tests.support.waiting import eventually, soon

OPEN = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}


def fields(**properties):
    return {"type": "object", "properties": properties}


def default(value):
    return {"type": "boolean" if isinstance(value, bool) else "string", "default": value}


def foreign_crd(*versions):
    """Like Kyverno's: it fills in defaults, and is strict about the status."""
    text = {"type": "string"}
    condition = fields(type=text, status=text, message=text, observedGeneration={"type": "integer"})
    condition["properties"] |= {
        "reason": text | {"pattern": "^[A-Za-z]+$"},
        "lastTransitionTime": text | {"format": "date-time"},
    }
    condition["required"] = ["type", "status", "reason", "message", "lastTransitionTime"]
    validate = OPEN | fields(allowExistingViolations=default(True))
    rule = OPEN | fields(skipBackgroundRequests=default(True), validate=validate)
    spec = OPEN | fields(
        admission=default(True),
        background=default(True),
        emitWarning=default(False),
        validationFailureAction=default("Audit"),
        rules={"type": "array", "items": rule},
    )
    schema = fields(spec=spec, status=fields(conditions={"type": "array", "items": condition}))
    return crd("kyverno.io", "ClusterPolicy", "clusterpolicies", versions, scope="Cluster", schema=schema, status=True)


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("cluster")) as own:
        yield own


@pytest.fixture(scope="module")
def installed(cluster):
    with Installed(cluster, crds=False) as installation:
        yield installation


@pytest.fixture
def product(installed, cluster):
    yield installed
    installed.remove_policies()
    installed.stop_all()
    for path in (VALIDATING, MUTATING):
        cluster.request("DELETE", path)
    eventually(lambda: installed.try_pod().ok)


@pytest.fixture
def foreign(product, cluster):
    cluster.apply(foreign_crd("v1", "v2beta1"))
    return product


def test_crds_may_come_late_change_their_versions_and_go(product, cluster):
    definition = foreign_crd("v1", "v2beta1")
    cluster.delete(definition)
    eventually(lambda: cluster.get(cluster.path_of(definition)) is None)
    replica = product.start()
    cluster.apply(definition)
    labels = label_policy()
    product.enforce(labels)
    product.wait_for_denial()

    definition["spec"]["versions"][0]["served"] = False
    loads = len(replica.logs("cluster policies loaded"))
    cluster.apply(definition)
    eventually(lambda: len(replica.logs("cluster policies loaded")) > loads)
    assert [line["objects"] for line in replica.logs("cluster policies loaded")[loads:]] == [1]
    assert "blocked" in product.try_pod().message

    cluster.delete(definition)
    eventually(lambda: not product.hooks() and replica.metric("cluster_stale") == 0)
    eventually(lambda: cluster.get(cluster.path_of(definition)) is None)


def test_status_is_left_to_another_controller(foreign, cluster):
    foreign.start()
    first, second = label_policy("first"), label_policy("second")
    foreign.enforce(first)
    theirs = ready_condition(cluster.get(cluster.path_of(first))) | {"status": "False", "reason": "Failed"}
    assert cluster.request("PATCH", f"{cluster.path_of(first)}/status", {"status": {"conditions": [theirs]}}).ok
    foreign.enforce(second)
    assert ready_condition(cluster.get(cluster.path_of(first))) == theirs


def test_it_stands_by_for_as_long_as_kyverno_really_runs(foreign, cluster, namespace):
    labels = label_policy()
    with running_kyverno(cluster) as deployment:
        foreign.store(labels)
        foreign.store(policy("adds", mutate={"patchStrategicMerge": {"metadata": {"labels": {"added": "yes"}}}}))
        replica = foreign.start()

        def is_only_logged():
            admitted = foreign.try_pod(namespace)
            assert admitted.ok and not admitted.warnings and "labels" not in admitted.body["metadata"]
            return "label team is required" in replica.log_text()

        eventually(is_only_logged)
        assert {hook["failurePolicy"] for hook in foreign.hooks().values()} == {"Ignore"} and not foreign.hooks(
            MUTATING
        )
        assert "admission-proxy migrate" in replica.log_text()
        unknown = policy("unknown", validate={"fromALaterRelease": {}})
        foreign.store(unknown)
        assert "status" not in cluster.get(cluster.path_of(labels))

        switch = f"/api/v1/namespaces/{NAME}/configmaps/{NAME}-switch"
        assert cluster.request("PATCH", switch, {"data": {"beside-kyverno": "validate"}}).ok
        foreign.wait_for_denial("label team is required")
        assert "labels" in foreign.try_pod(labels={"team": "a"}).body["metadata"]
        assert "status" not in cluster.get(cluster.path_of(unknown))
        cluster.delete(unknown)
        assert cluster.request("PATCH", switch, {"data": {"beside-kyverno": None}}).ok
        eventually(is_only_logged)

        cluster.delete(deployment)
        foreign.wait_for_status(labels, "Succeeded")
        foreign.wait_for_denial("label team is required")
        assert "no ready replica" in replica.log_text()


def test_stamps_wait_for_the_end_of_standby_and_spare_what_is_excluded(foreign, cluster):
    place = beacon_place(Installation(NAME, NAME))
    beacon = {"apiVersion": place.api_version, "kind": place.kind, "metadata": {"name": place.name, "namespace": NAME}}
    cluster.apply(beacon | {"data": {}, "revision": 1})

    def is_stamped(name):
        labelled = pod() | {"metadata": {"name": name, "namespace": "default", "labels": {TTL_LABEL: "1h"}}}
        created = cluster.create(labelled)
        assert created.ok, created.message
        cluster.delete(labelled)
        return TTL_STAMP in created.body["metadata"].get("annotations", {})

    try:
        foreign.start("--resource-filter=[Pod,*,debug-*]")
        eventually(lambda: is_stamped("web"))
        with running_kyverno(cluster):
            eventually(lambda: not foreign.hooks(MUTATING) and not is_stamped("web"))
        eventually(lambda: is_stamped("web"))
        assert not is_stamped("debug-1")
    finally:
        cluster.delete(beacon)


def test_what_is_excluded_works_with_every_replica_dead(foreign, cluster):
    named, matched = cluster.new_namespace(), cluster.new_namespace()
    others = ("--exclude-user=system:*:cni", "--exclude-group=team-?", "--exclude-user=!ann")
    foreign.start(
        f"--exclude-namespace={named}",
        f"--exclude-namespace=*{matched[1:]}",
        "--resource-filter=[Pod/*,default,debug-*]",
        "--policy-selector=engine!=kyverno",
        *others,
    )
    theirs = label_policy("owner")
    theirs["metadata"]["labels"] = {"engine": "kyverno"}
    foreign.store(theirs)
    foreign.enforce(label_policy())
    foreign.wait_for_denial()
    assert foreign.try_pod(labels={"team": "a"}).ok and "status" not in cluster.get(cluster.path_of(theirs))
    foreign.stop_all()

    def is_admitted(*identity, name="web"):
        arguments = ("run", name, "--image=nginx", "--dry-run=server", "--as-group=system:masters", *identity)
        return cluster.kubectl(*arguments, check=False).returncode == 0

    assert "failed calling webhook" in foreign.try_pod().message
    assert foreign.try_pod(named).ok and foreign.try_pod(matched).ok
    assert is_admitted("--as=bob", name="debug-1") and is_admitted("--as=system:net:cni")
    assert is_admitted("--as=bob", "--as-group=team-a") and not is_admitted("--as=ann", "--as-group=team-a")


def test_a_policy_with_a_kms_key_is_marked_and_a_new_one_is_refused(product, cluster):
    names = ("policies.kyverno.io", "ImageValidatingPolicy", "imagevalidatingpolicies")
    cluster.apply(crd(*names, scope="Cluster", status=True))
    pods = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods"]}
    attestor = {"name": "ci", "cosign": {"key": {"kms": "awskms:///alias/ci"}}}
    spec = {"matchConstraints": {"resourceRules": [pods]}, "attestors": [attestor]}
    signed = {"apiVersion": f"{names[0]}/v1", "kind": names[1], "metadata": {"name": "signed"}, "spec": spec}
    product.store(signed)
    replica = product.start()
    assert product.wait_for_status(signed, "NotSupported")["status"] == "False"
    assert replica.metric("cluster_policies_not_ready") == 1
    another = signed | {"metadata": {"name": "another"}}
    eventually(lambda: "KMS keys are not supported" in cluster.create(another, dry_run=True).message)


def test_shadow_decides_but_changes_nothing(foreign, cluster, namespace):
    replica = foreign.start("--shadow")
    labels = label_policy()
    foreign.store(labels)
    foreign.store(policy("adds", mutate={"patchStrategicMerge": {"metadata": {"labels": {"added": "yes"}}}}))
    eventually(lambda: foreign.hooks() and foreign.hooks(MUTATING))
    hooks = [hook for path in (VALIDATING, MUTATING) for hook in cluster.get(path)["webhooks"]]
    assert {hook["failurePolicy"] for hook in hooks} == {"Ignore"}

    def is_logged():
        admitted = cluster.create(
            pod(namespace=namespace) | {"metadata": {"generateName": "a", "namespace": namespace}}
        )
        assert admitted.ok and "labels" not in admitted.body["metadata"]
        return "label team is required" in replica.log_text()

    eventually(is_logged)
    assert cluster.create(policy(generate={"kind": "ConfigMap"}), dry_run=True).ok
    assert "status" not in cluster.get(cluster.path_of(labels))
    assert cluster.get(f"/api/v1/namespaces/{namespace}/events")["items"] == []


def test_without_register_it_reads_policies_beside_its_files_and_writes_nothing(foreign, cluster):
    stored = label_policy("owner")
    foreign.store(stored)
    with Proxy(f"--kubeconfig={foreign.kubeconfig}", policies=[label_policy("team")]) as replica:
        assert not replica.allows(pod(labels={"team": "a"})) and not replica.allows(pod(labels={"owner": "b"}))
        assert replica.allows(pod(labels={"team": "a", "owner": "b"}))
        assert "--policies has this name" in replica.review(label_policy("team"), "/policies")["status"]["message"]
    assert not foreign.hooks() and "status" not in cluster.get(cluster.path_of(stored))


def test_certificates_from_files_and_their_ca(foreign, cluster, tmp_path):
    host = f"{NAME}.{NAME}.svc"
    ca, certificate, key = Authority().write(tmp_path, host)
    secret = cluster.get(SECRET)
    foreign.start(f"--tls-cert={certificate}", f"--tls-key={key}", f"--webhook-ca={ca}")
    foreign.enforce(label_policy())
    foreign.wait_for_denial()
    both = ca.read_bytes() + Authority("next").pem
    ca.write_bytes(both + key.read_bytes())
    eventually(lambda: b64decode(foreign.hooks()["validate.fail"]["clientConfig"]["caBundle"]) == both)
    assert cluster.get(SECRET) == secret


def test_a_ca_bundle_that_cert_manager_injects_is_kept(foreign, cluster, tmp_path):
    ca, certificate, key = Authority().write(tmp_path, f"{NAME}.{NAME}.svc")
    foreign.start(f"--tls-cert={certificate}", f"--tls-key={key}", f"--inject-ca-from={NAME}/serving")
    configuration = eventually(lambda: cluster.get(VALIDATING))
    assert configuration["metadata"]["annotations"]["cert-manager.io/inject-ca-from"] == f"{NAME}/serving"
    inject = {"op": "add", "path": "/webhooks/0/clientConfig/caBundle", "value": b64encode(ca.read_bytes()).decode()}
    assert cluster.request("PATCH", VALIDATING, [inject], content_type="application/json-patch+json").ok
    foreign.enforce(label_policy())
    foreign.wait_for_denial()
    # No injector runs here, as if it had not yet come to the first mutating webhook.
    foreign.enforce(policy("label", mutate={"patchStrategicMerge": {"metadata": {"labels": {"team": "a"}}}}))
    assert all(hook["clientConfig"].get("caBundle") for hook in cluster.get(MUTATING)["webhooks"])
    eventually(lambda: foreign.try_pod().ok)


def test_webhooks_work_before_cert_manager_has_injected_anything(foreign, tmp_path):
    ca, certificate, key = Authority().write(tmp_path, f"{NAME}.{NAME}.svc")
    foreign.store(label_policy())
    files = (f"--tls-cert={certificate}", f"--tls-key={key}", f"--webhook-ca={ca}")
    foreign.start(*files, f"--inject-ca-from={NAME}/serving")
    foreign.wait_for_denial()


def test_from_outside_the_cluster_it_needs_nothing_installed(cluster):
    port = free_port()
    flags = (f"--kubeconfig={cluster.kubeconfig}", "--install-name=outside", "--install-namespace=outside")
    address = (f"--listen=127.0.0.1:{port}", f"--webhook-url=https://127.0.0.1:{port}")
    with Proxy("--register", *flags, *address, policies=[label_policy()]):
        eventually(lambda: "label team is required" in cluster.create(pod(), dry_run=True).message)
    assert cluster.request("DELETE", VALIDATING.replace(NAME, "outside")).ok
    eventually(lambda: cluster.create(pod(), dry_run=True).ok)


class LaggingClient(KubeClient):
    """Its watches of policies bring nothing until `catch_up` is set, and show no fault."""

    def __init__(self, credentials):
        super().__init__(credentials)
        self.catch_up = asyncio.Event()
        self.live_reads = 0

    def list_pages(self, path, **options):
        self.live_reads += path.endswith("/clusterpolicies") and "Metadata" in options.get("accept", "")
        return super().list_pages(path, **options)

    @asynccontextmanager
    async def watch(self, path, *arguments, **options):
        async with super().watch(path, *arguments, **options) as lines:
            yield self._held_back(lines) if path.endswith("/clusterpolicies") else lines

    async def _held_back(self, lines):
        await self.catch_up.wait()
        async for line in lines:
            yield line


async def test_a_leader_that_has_not_seen_a_policy_does_not_narrow_the_webhooks(foreign, cluster):
    foreign.store(label_policy(name="known"))
    client = await LaggingClient.connect(foreign.kubeconfig)
    async with in_process(client, register=True, service_port=foreign.balancer.port):
        await soon(lambda: "pods" in foreign.resources())
        unseen = label_policy(name="unseen", kinds=["Secret"])
        foreign.store(unseen)
        hooks = cluster.get(VALIDATING)["webhooks"]
        rules = next(hook["rules"] for hook in hooks if hook["name"] == f"validate.fail.{NAME}")
        rules.append(rules[0] | {"resources": ["secrets"]})  # As the leader before it did.
        assert cluster.request("PATCH", VALIDATING, {"webhooks": hooks}).ok
        await soon(lambda: client.live_reads >= 2)
        assert "secrets" in foreign.resources()

        cluster.delete(unseen)
        client.catch_up.set()
        await soon(lambda: "secrets" not in foreign.resources())


class ForgetfulClient(KubeClient):
    """While `forgets` is set, its discovery lacks every group, as that of an API server that is starting may."""

    forgets = False

    async def get_if_changed(self, path, accept, etag):
        if self.forgets and path == "/apis":
            return {"kind": "APIGroupDiscoveryList", "items": []}, "forgotten"
        return await super().get_if_changed(path, accept, etag)


async def test_policies_stay_while_discovery_alone_says_that_their_kind_is_gone(foreign, monkeypatch):
    monkeypatch.setattr(discovery_poller, "_WATCHED", 0.5)  # No CRD changes, so only a poll can see it.
    foreign.store(label_policy(name="first"))
    client = await ForgetfulClient.connect(foreign.kubeconfig)
    async with in_process(client, register=True, service_port=foreign.balancer.port) as replica:
        await soon(lambda: "deployments" in foreign.resources())
        client.forgets = True
        registration = replica.control.controllers.registration
        await soon(lambda: not any(resource.group for resource in registration.coverer.resources))
        foreign.store(label_policy(name="second", kinds=["Secret"]))
        await soon(lambda: "secrets" in foreign.resources())
        assert replica.policies == {"first", "second"} and {"pods", "deployments"} <= foreign.resources()


async def test_a_replica_that_is_cut_off_validates_with_both_lanes(foreign, cluster, tmp_path):
    """It cannot see that a policy now fails open, and that the webhook which fails closed is gone."""
    foreign.store(label_policy())
    request = Request(review(pod())["request"])
    async with Relay(cluster, tmp_path) as relay:
        client = await KubeClient.connect(relay.kubeconfig)
        async with in_process(client, register=True, service_port=foreign.balancer.port) as replica:

            def plan(phase, request, lane):
                return choose_steps(replica.control.snapshot(), None, Delivery(phase, lane), request)

            await soon(
                lambda: (
                    plan(Phase.VALIDATE, request, FailurePolicy.FAIL)
                    and not plan(Phase.VALIDATE, request, FailurePolicy.IGNORE)
                )
            )
            relay.become("closed")
            await soon(lambda: plan(Phase.VALIDATE, request, FailurePolicy.IGNORE))
            relay.become("open")
            await soon(lambda: not plan(Phase.VALIDATE, request, FailurePolicy.IGNORE))


class SlowClient(KubeClient):
    """Its lists of webhook configurations wait for `may_list`."""

    def __init__(self, credentials):
        super().__init__(credentials)
        self.may_list = asyncio.Event()

    async def read(self, method, path, *arguments, **options):
        if path.endswith("webhookconfigurations"):
            await self.may_list.wait()
        return await super().read(method, path, *arguments, **options)


async def test_a_replica_is_not_ready_before_it_knows_the_webhooks(foreign):
    """It would take the other lane's webhook for missing, and run those mutations a second time."""
    foreign.store(label_policy())
    client = await SlowClient.connect(foreign.kubeconfig)
    async with in_process(client, register=True, service_port=foreign.balancer.port) as replica:
        await soon(lambda: replica.control.controllers.registration.wanted)
        assert not replica.control.ready
        client.may_list.set()
        await soon(lambda: replica.control.ready)
