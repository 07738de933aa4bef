"""What runs in place of a policy that cannot, on replicas that store nothing."""

from copy import deepcopy

import pytest

from proxy.policy.cel import builder as draft
from proxy.policy.classic import rule
from proxy.policy.classic import spec_fields as settings
from tests.support.engine import Engine
from tests.support.reviews import config_map, label_policy, pod
from tests.unit.policy.test_salvage import CEL
from tests.unit.sources.test_policy_quota import Replica, stored


def replica():
    return Replica(1 << 24, 1 << 25)


async def wants(replica, item):
    """The labels of which each alone gets a Pod admitted, once the replica has seen this version."""
    await replica.running([item])
    engine = Engine(bundle=replica.loader.load(each.running.document for each in replica.stored.values()), broken=True)
    assert engine.decide(config_map(namespace="a")).allowed
    return [label for label in ("one", "two") if engine.decide(pod(namespace="a", labels={label: "a"})).allowed]


def version(generation, label="one", *, slip=False, **options):
    item = label_policy(label, name="p", namespace="a", **options)
    item["metadata"] |= {"uid": "u", "resourceVersion": str(generation), "generation": generation}
    if slip:
        match = {"resources": {"kinds": ["Pod"], "names": ["rare"]}}
        item["spec"]["rules"].append({"name": "added", "match": match, "validate": {"patern": {}}})
    return item


@pytest.mark.parametrize("failure_policy", ["Fail", "Ignore"])
async def test_a_running_replica_keeps_the_last_good_version_and_a_later_one_admits_no_more(failure_policy):
    spec = {"failurePolicy": failure_policy}
    early, late, bad = replica(), replica(), version(2, "two", slip=True, spec=spec)
    assert await wants(early, version(1, spec=spec)) == ["one"]
    assert await wants(early, bad) == ["one"]
    assert await wants(late, bad) == []
    for each in (early, late):
        assert await wants(each, version(3, "two", spec=spec)) == ["two"]


async def test_a_policy_that_was_never_edited_runs_its_good_rules():
    assert await wants(replica(), version(1, slip=True)) == ["one"]


async def test_a_bad_edit_of_an_audit_policy_refuses_nothing():
    assert await wants(replica(), version(2, slip=True, action="Audit")) == ["one", "two"]


async def test_a_policy_too_deep_to_write_is_invalid_and_stops_no_other():
    deep, seen = version(1), replica()
    for _ in range(300):
        deep["spec"]["rules"][0]["validate"]["pattern"] = {"a": deep["spec"]["rules"][0]["validate"]["pattern"]}
    assert await wants(seen, deep) == []
    assert "nested too deeply" in str(seen.stored["u"].problems[0])
    assert await replica().running([deep, stored("p", "b")]) == {"u", "b/p"}


@pytest.mark.parametrize("error", [KeyError, RecursionError])
@pytest.mark.parametrize(
    ("document", "holder", "name"),
    [
        (label_policy(), rule.BodyBuilder, "__call__"),
        (label_policy(), settings, "rule_timeouts"),
        (CEL, draft, "rule_timeouts"),
    ],
)
def test_a_policy_that_trips_the_compiler_refuses_what_it_matches(monkeypatch, document, holder, name, error):
    def crash(*_):
        raise error

    monkeypatch.setattr(holder, name, crash)
    engine = Engine(deepcopy(document), broken=True)
    assert "the rule cannot run" in engine.decide(pod(labels={"team": "a", "one": "a"})).message
    assert engine.decide(config_map()).allowed
