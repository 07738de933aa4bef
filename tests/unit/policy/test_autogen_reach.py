"""Which controllers a rule for Pods is written again for, and policies that a template left without rules."""

import pytest

from proxy.policy.classic.autogen import ANNOTATION
from tests.support.engine import Engine, problems_of
from tests.support.reviews import deployment, label_policy, pod

CONTROLLERS = {"apps/v1": ["DaemonSet", "Deployment", "StatefulSet"], "batch/v1": ["Job", "CronJob"]}
CONTROLLERS["v1"] = ["ReplicationController"]


def controller(version, kind):
    return deployment(pod()) | {"apiVersion": version, "kind": kind}


def in_cel(**constraints):
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"], "operations": ["CREATE"]}
    spec = {"matchConstraints": {"resourceRules": [rule], **constraints}, "validations": [{"expression": "false"}]}
    metadata = {"name": "cel"}
    return {"apiVersion": "policies.kyverno.io/v1", "kind": "ValidatingPolicy", "metadata": metadata, "spec": spec}


@pytest.mark.parametrize(("version", "kind"), [(v, kind) for v, kinds in CONTROLLERS.items() for kind in kinds])
@pytest.mark.parametrize("listed", [False, True])
def test_a_custom_kind_that_shares_a_controllers_name_is_no_controller(version, kind, listed):
    engine = Engine(label_policy(annotations={ANNOTATION: kind} if listed else {}))
    assert engine.status(controller(version, kind)) == "fail"
    assert engine.status(controller("farm.example/v1", kind)) is None


@pytest.mark.parametrize("name", ["Rollout", "farm.example/*/StatefulSet"])
def test_a_custom_controller_can_be_listed(name):
    engine = Engine(label_policy(annotations={ANNOTATION: name}))
    assert engine.status(controller("farm.example/v1", name.rpartition("/")[2])) == "fail"


@pytest.mark.parametrize("document", [label_policy(), in_cel()])
def test_replica_sets_are_judged_offline(document):
    replica_set = controller("apps/v1", "ReplicaSet")
    assert Engine(document, offline=True).status(replica_set) == "fail"
    assert Engine(document).status(replica_set) is None


@pytest.mark.parametrize("spelling", ["ReplicaSet", "apps/v1/ReplicaSet", "replicasets"])
def test_a_policy_that_names_replica_sets_gets_its_pod_rules_for_them(spelling):
    document = label_policy()
    document["spec"]["rules"].append(label_policy(kinds=[spelling])["spec"]["rules"][0] | {"name": "own"})
    assert Engine(document).statuses(controller("apps/v1", "ReplicaSet")) == {"own": "fail", "autogen-check": "fail"}


@pytest.mark.parametrize("spec", [{"rules": None}, {"rules": []}, {}])
@pytest.mark.parametrize("namespace", ["", "default"])
def test_a_policy_without_rules_loads_and_does_nothing(spec, namespace):
    engine = Engine(label_policy(namespace=namespace) | {"spec": spec})
    assert len(engine.bundle.policies) == 1 and engine.results(pod()) == []


def test_a_misspelt_rules_is_still_refused():
    assert 'did you mean "rules"' in problems_of(label_policy() | {"spec": {"rule": []}})[0]
