"""Drafted exceptions load, and excuse the violators and none of their neighbours."""

import re
from datetime import UTC, datetime, timedelta

import pytest

from proxy.documents.files import read_documents
from tests.support.audit_events import event
from tests.support.offline import command, needs_team, pod, policy
from tests.unit.impact.makers import TEAM, cel, cron_job, deployment, owned, pod_of, template, thing, with_metadata

IN_CEL = cel("has(object.metadata.labels) && 'team' in object.metadata.labels")
RBAC = "rbac.authorization.k8s.io"
NAMES = [
    "*",
    "a?c",
    "{{ request.name }}",
    "$(./x)",
    "it's",
    'a"b\\',
    "`x`",
    "a\nb",
    "\U0001f600 é",
    "true",
    "1e3",
    "x" * 253,
]


@pytest.fixture
def draft(impact, tmp_path):
    def make(policies, *flags, **inputs):
        path = tmp_path / "drafts.yaml"
        assert impact(policies, "--draft-exceptions", path, *flags, **inputs)["status"] == 1
        assert command("check", impact.file(*policies), path).status == 0
        drafts = [each.value for each in read_documents(path)]
        assert all(re.fullmatch("[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?", each["metadata"]["name"]) for each in drafts)
        return drafts

    return make


@pytest.mark.parametrize("enforcing", [TEAM, IN_CEL], ids=["classic", "CEL"])
def test_workloads_are_excused_through_later_rollouts(impact, draft, enforcing):
    stateful = thing("StatefulSet", "db", api_version="apps/v1", spec={"template": template()})
    violators = [deployment("web"), pod_of("web"), cron_job("nightly"), stateful, pod("bare", "shop")]
    drafts = draft([enforcing], objects=violators)
    later = [
        pod_of("web", "77aa"),
        owned(pod("n", "shop"), "Job", "nightly-29"),
        owned(pod("db-7", "shop"), "StatefulSet", "db"),
    ]
    assert impact([enforcing, *drafts], objects=[*violators, *later])["status"] == 0
    neighbours = [
        pod_of("web-admin"),
        pod_of("web", namespace="other"),
        pod("web", "shop"),
        pod("bare-2", "shop"),
        owned(pod("m", "shop"), "Job", "nightly-report-29"),
        owned(pod("d", "shop"), "DaemonSet", "db"),
    ]
    assert impact([enforcing, *drafts], objects=neighbours).totals == {"newly refused": len(neighbours)}
    other_rule = policy("other", needs_team())
    assert impact([enforcing, other_rule, *drafts], objects=violators).of("newly refused", "policy") == ["other"] * 5


@pytest.mark.parametrize(
    "enforcing",
    [policy("team", needs_team(kind="ClusterRole")), cel("false", group=RBAC, resource="clusterroles")],
    ids=["classic", "CEL"],
)
def test_any_name_stays_a_name(impact, draft, enforcing):
    def roles(names):
        return [thing("ClusterRole", name, "", f"{RBAC}/v1") for name in names]

    drafts = draft([enforcing], objects=roles(NAMES))
    assert len({each["metadata"]["name"] for each in drafts}) == len(NAMES)
    others = ["abc", "True", "1000", "x", "its"]
    assert impact([enforcing, *drafts], objects=roles(NAMES + others)).of("newly refused") == sorted(others)


def test_a_generated_name_is_excused_by_its_prefix(impact, draft):
    def created(name):
        sent = with_metadata(pod("", "shop"), generateName=name[:-5])
        return event("create", sent, responseObject=with_metadata(sent, name=name))

    drafts = draft([TEAM], log=[created("run-aaaaa")])
    assert impact([TEAM, *drafts], log=[created("run-bbbbb"), created("run-x-ccccc")]).of("newly refused") == [
        "run-x-ccccc"
    ]


def test_drafts_expire_and_replace_no_file(impact, draft, tmp_path):
    (made,) = draft([TEAM], "--draft-lifetime", "2h", "--exception-namespace", "excuses", objects=[pod("bad")])
    left = datetime.fromisoformat(made["metadata"]["annotations"]["admission-proxy/expires"]) - datetime.now(UTC)
    assert (timedelta(hours=1) < left <= timedelta(hours=2), made["metadata"]["namespace"]) == (True, "excuses")
    again = impact([TEAM], "--draft-exceptions", tmp_path / "drafts.yaml", objects=[pod("bad")], output="text")
    assert "exists" in again.err


def test_a_wildcard_for_a_namespace_is_not_drafted(impact, tmp_path):
    found = impact([TEAM], "--draft-exceptions", tmp_path / "drafts.yaml", objects=[pod("bad", "*")])
    assert "no exception could be drafted for 1 refusal" in found["notes"]
    assert list(read_documents(tmp_path / "drafts.yaml")) == []
