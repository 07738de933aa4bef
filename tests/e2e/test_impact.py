"""`impact` and the listing of exceptions, on a real API server."""

import json
import re
from collections import Counter

import pytest

from proxy.documents.files import read_documents
from tests.support.cluster import Cluster
from tests.support.installed import Installed
from tests.support.offline import command, exception, needs_team, pod, policy, rule, sets_label, write
from tests.support.services import Service
from tests.support.waiting import eventually
from tests.unit.impact.makers import PODS_ONLY, TEAM, cel, denies_if, template, thing, with_metadata


def deployment(name, namespace, **labels):
    spec = {"selector": {"matchLabels": {"app": "x"}}, "template": template(**labels)}
    return thing("Deployment", name, namespace, "apps/v1", spec=spec)


def test_stored_objects(cluster, namespace, tmp_path):
    for each in (pod("bad", namespace), pod("good", namespace, team="a"), deployment("idle", namespace)):
        cluster.apply(each)
    for name, host in (("a", "one"), ("b", "two"), ("c", "two")):
        cluster.apply(thing("ConfigMap", name, namespace, data={"host": host}))
    hosts = {"urlPath": "/api/v1/namespaces/{{ request.namespace }}/configmaps", "jmesPath": "items[].data.host"}
    unique = denies_if(
        "{{ contains(hosts, request.object.data.host) }}",
        True,
        "ConfigMap",
        context=[{"name": "hosts", "apiCall": hosts}],
    )
    policies = write(tmp_path / "p.yaml", policy("team", needs_team(), annotations=PODS_ONLY), unique)
    flags = ["impact", policies, "--cluster", "--kubeconfig", cluster.kubeconfig, "-n", namespace, "-o", "json"]

    done = command(*flags)
    found = json.loads(done.out)
    assert [each["workload"] for each in found["findings"]] == [
        "ConfigMap/b",
        "ConfigMap/c",
        "Deployment/idle",
        "Pod/bad",
    ]
    assert (done.status, [each["workload"] for each in found["stalls"]]) == (1, ["Deployment/idle"])

    forbidden = command(*flags, "--context", "alice")
    assert forbidden.status == 1
    assert "cannot list pods: the API server answered 403" in json.loads(forbidden.out)["notes"]
    in_file = write(tmp_path / "r.yaml", thing("ConfigMap", "d", namespace, data={"host": "one"}))
    unsure = json.loads(command(*flags, "--context", "alice", "-r", in_file).out)
    assert [each["result"] for each in unsure["findings"]] == ["cannot tell"]


def test_a_service_is_called_only_when_asked(cluster, namespace, tmp_path):
    for name in ("banned", "fine"):
        cluster.apply(thing("ConfigMap", name, namespace))
    with Service(lambda call: call.reply({"banned": "banned" in call.path, "token": "marker-7c1"})) as service:
        context = [{"name": "reply", "apiCall": {"service": {"url": f"{service.url}/{{{{ request.name }}}}"}}}]
        asks = denies_if("{{ reply.banned }}", True, "ConfigMap", context=context)
        asks["spec"]["rules"][0]["validate"]["message"] = "it said {{ reply.token }}"
        flags = ["impact", write(tmp_path / "p.yaml", asks), "--cluster", "--kubeconfig", cluster.kubeconfig]
        flags += ["-n", namespace, "-o", "json", f"--allow-egress={service.url}"]
        assert json.loads(command(*flags).out)["totals"]["cannot tell"] == 2
        assert not service.requests
        [found] = json.loads(command(*flags, "--call-services").out)["findings"]
        assert (found["name"], found["result"], found["message"]) == ("banned", "newly refused", "it said [redacted]")
    assert json.loads(command(*flags, "--call-services").out)["totals"]["cannot tell"] == 2


AUDIT_POLICY = {
    "apiVersion": "audit.k8s.io/v1",
    "kind": "Policy",
    "rules": [{"level": "RequestResponse", "users": ["admin", "alice"]}, {"level": "None"}],
}
IN_PRODUCTION = {"matchLabels": {"tier": "production"}}
POLICIES = [
    TEAM,
    policy(
        "default-team",
        {**sets_label("set", team="none"), "match": {"resources": {"kinds": ["Pod"], "names": ["lucky"]}}},
    ),
    denies_if("{{ request.userInfo.username }}", "alice", "Secret", name="not-alice"),
    cel("object.data.mode == oldObject.data.mode", "frozen", resource="configmaps", operations=["UPDATE"]),
    cel("oldObject.data.mode != 'keep'", "kept", resource="configmaps", operations=["DELETE"]),
    policy(
        "production",
        {
            **rule("no-accounts", validate={"deny": {}}),
            "match": {"resources": {"kinds": ["ServiceAccount"], "names": ["x*"], "namespaceSelector": IN_PRODUCTION}},
        },
    ),
]


def traffic(cluster, namespace):
    """Every reply. No request depends on one that a policy refuses."""

    def config_map(name, mode):
        return thing("ConfigMap", name, namespace, data={"mode": mode})

    def patch(value, body, **options):
        return cluster.request("PATCH", cluster.path_of(value) + options.pop("query", ""), body, **options)

    applied = {"query": "?fieldManager=tests", "content_type": "application/apply-patch+yaml"}
    good, web = pod("good", namespace, team="a"), deployment("web", namespace, team="a")
    creations = [good, web, pod("bad", namespace), pod("lucky", namespace), deployment("bad", namespace)]
    creations += [with_metadata(pod("", namespace), generateName="run-"), thing("ServiceAccount", "x", namespace)]
    creations += [config_map(name, name) for name in ("a", "b", "c", "keep")]
    replies = [cluster.create(each) for each in creations]
    replies += [cluster.create(thing("Secret", user, namespace), user=user) for user in ("admin", "alice")]
    return [
        *replies,
        patch(pod("applied", namespace), pod("applied", namespace), **applied),
        patch(good, {"metadata": {"labels": {"extra": "x"}}}),
        patch(good, {"metadata": {"labels": {"team": None}}}),
        patch(web, {"spec": {"template": {"metadata": {"labels": {"team": None}}}}}),
        patch(config_map("a", ""), {"data": {"other": "x"}}),
        patch(config_map("a", ""), {"data": {"mode": "changed"}}),
        cluster.request("PUT", cluster.path_of(config_map("b", "")), config_map("b", "changed")),
        cluster.request("DELETE", cluster.path_of(config_map("c", ""))),
        cluster.request("DELETE", cluster.path_of(config_map("keep", ""))),
    ]


@pytest.fixture(scope="module")
def audited(tmp_path_factory):
    folder = tmp_path_factory.mktemp("audited")
    flags = [
        f"--audit-policy-file={write(folder / 'policy.yaml', AUDIT_POLICY)}",
        f"--audit-log-path={folder}/audit.log",
    ]
    with Cluster(folder, apiserver_flags=flags) as cluster, Installed(cluster) as installed:
        cluster.kubectl("create", "clusterrolebinding", "alice", "--clusterrole=cluster-admin", "--user=alice")
        installed.start("--exception-namespace=default")
        yield installed


def predict(cluster, namespace, policies, *flags):
    log = cluster.folder / "audit.log"
    marker = cluster.new_namespace()
    eventually(lambda: marker in log.read_text())
    return json.loads(command("impact", policies, "--audit-log", log, "-n", namespace, "-o", "json", *flags).out)


def denial_of(reply):
    found = re.search(
        r"resource (\w+)/[^/]+/(\S+) was blocked due to the following policies \n\n([\w-]+)", reply.message
    )
    assert found, reply.message
    return found[1], re.sub("^run-.*", "run-", found[2]), found[3]


@pytest.mark.slow
@pytest.mark.parametrize(("tier", "count"), [("production", 11), ("test", 10)])
def test_the_audit_log_predicts_the_webhooks_denials(audited, tmp_path, tier, count):
    cluster, policies = audited.cluster, write(tmp_path / "p.yaml", *POLICIES)
    audited.remove_policies()
    before, after = (cluster.new_namespace({"tier": tier}) for _ in range(2))
    eventually(lambda: not audited.resources() and audited.try_pod(before).ok)
    assert [reply.message for reply in traffic(cluster, before) if not reply.ok] == []
    found = predict(cluster, before, policies)
    refused = [each for each in found["findings"] if each["result"] == "newly refused"]
    predicted = Counter()
    for each in refused:
        predicted[each["kind"], re.sub("^run-.*", "run-", each["name"]), each["policy"]] += each["occurrences"]
    assert found["judgedShare"] == 1

    for each in POLICIES:
        audited.enforce(each)
    # The last policy is the last to be registered.
    probe = thing("ServiceAccount", "x", cluster.new_namespace({"tier": "production"}))
    eventually(lambda: not cluster.create(probe, dry_run=True).ok)
    given = Counter(denial_of(reply) for reply in traffic(cluster, after) if not reply.ok)
    assert predicted == given
    assert given.total() == count

    # The log now holds those denials. All would end with the policies, but for the patches, whose objects it lacks.
    relaxed = predict(cluster, after, write(tmp_path / "none.yaml", cel("true")), "--baseline", policies)
    assert (relaxed["totals"]["newly admitted"], relaxed["totals"]["cannot tell"]) == (count - 4, 4)


@pytest.mark.slow
def test_drafted_exceptions_are_accepted_used_and_seen(audited, tmp_path):
    cluster, (replica,) = audited.cluster, audited.running
    audited.remove_policies()
    namespace = cluster.new_namespace()
    eventually(lambda: audited.try_pod(namespace).ok)
    for each in (pod("old", namespace), deployment("web", namespace)):
        cluster.apply(each)
    policies = [TEAM, cel("has(object.metadata.labels.team)")]
    reach = ["--cluster", "--kubeconfig", cluster.kubeconfig, "--exception-namespace", "default"]
    drafts = tmp_path / "drafts.yaml"
    flags = ["impact", write(tmp_path / "p.yaml", *policies), *reach, "-n", namespace]
    assert command(*flags, "--draft-exceptions", drafts).status == 1
    for each in [*policies, *(document.value for document in read_documents(drafts))]:
        audited.enforce(each)
    audited.wait_for_denial(namespace=namespace)
    assert command(*flags).status == 0

    cluster.delete(pod("old", namespace))
    assert cluster.create(pod("old", namespace)).ok
    assert replica.metric("exceptions_used_total") >= 2
    eventually(lambda: "PolicySkipped" in cluster.kubectl("get", "events", "-n", "default").stdout)

    def warnings(*target):
        reply = cluster.create(exception(*target, "x"), dry_run=True)
        assert reply.ok, reply.message
        return reply.warnings

    assert warnings("team", "autogen-needs-team") == []
    assert 'there is no policy "teem"; did you mean "team"?' in warnings("teem", "needs-team")[0]
    assert 'has no rule "need-team"' in warnings("team", "need-team")[0]

    rows = [row for row in json.loads(command("check", *reach, "-o", "json").out) if "excuses" in row]
    assert len(rows) == 4 and all(row["expires"] for row in rows)
    assert [row["excuses"] for row in rows] == [1, 1, 1, 1]
    assert "STORED OBJECTS EXCUSED" in command("check", *reach).out
