"""An object whose name is yet to be generated cannot pose as one that a rule spares."""

import pytest

from proxy.model.request import NAME_LABEL
from tests.support.engine import Engine
from tests.support.reviews import policy

STAMP = {"patchStrategicMerge": {"metadata": {"annotations": {"stamped": "yes"}}}}


def is_stamped(document, kind="Namespace", **metadata):
    mutated, _ = Engine(document).mutated({"apiVersion": "v1", "kind": kind, "metadata": metadata})
    return "annotations" in mutated["metadata"]


@pytest.mark.parametrize(
    ("excluded", "prefix", "stamped"),
    [
        ({"names": ["infra"]}, "infra", True),
        ({"name": "infra"}, "infra", True),
        ({"namespaces": ["infra"]}, "infra", True),
        ({"names": ["*-infra"]}, "my-infra", True),
        ({"names": ["*-infra-*"]}, "a" * 58 + "-infra-", True),
        ({"names": ["infra-*"]}, "infra-", False),
        ({"names": ["infra-?????"]}, "infra-", False),
    ],
)
def test_an_exclusion_must_hold_for_the_name_that_will_be_generated(excluded, prefix, stamped):
    document = policy(kinds=["Namespace"], exclude={"resources": excluded}, mutate=STAMP)
    assert is_stamped(document, generateName=prefix) is stamped


@pytest.mark.parametrize("pattern", ["web-*", "web-?*", "web-?????"])
def test_a_pattern_that_every_generated_name_fits_matches(pattern):
    document = policy(match={"resources": {"kinds": ["ConfigMap"], "names": [pattern]}}, mutate=STAMP)
    assert is_stamped(document, "ConfigMap", generateName="web-", namespace="default")


def in_cel():
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "resources": ["namespaces"], "operations": ["CREATE"]}
    selector = {"matchExpressions": [{"key": NAME_LABEL, "operator": "NotIn", "values": ["infra"]}]}
    expression = "Object{metadata: Object.metadata{annotations: {'stamped': 'yes'}}}"
    spec = {
        "matchConstraints": {"resourceRules": [rule], "namespaceSelector": selector},
        "mutations": [{"patchType": "ApplyConfiguration", "applyConfiguration": {"expression": expression}}],
    }
    return {"apiVersion": "policies.kyverno.io/v1", "kind": "MutatingPolicy", "metadata": {"name": "cel"}, "spec": spec}


BY_LABEL = {"resources": {"selector": {"matchLabels": {NAME_LABEL: "infra"}}}}


@pytest.mark.parametrize("document", [policy(kinds=["Namespace"], exclude=BY_LABEL, mutate=STAMP), in_cel()])
def test_a_forged_name_label_spares_no_namespace(document):
    assert is_stamped(document, generateName="mine-", labels={NAME_LABEL: "infra"})
    assert not is_stamped(document, name="infra", labels={NAME_LABEL: "infra"})
