"""Our compilers and CRDs, against the CRDs of Kyverno 1.19."""

import pytest

from proxy.policy.kind_registry import RUN_KINDS
from tests.chainsaw.reading import load
from tests.support.engine import problems_of
from tests.tools.programs import ROOT

pytestmark = pytest.mark.slow

SAMPLES = {"string": "a", "boolean": False, "integer": 1}
# The least that a compiler needs before it looks at the fields beside these.
RULE = {"name": "a", "match": {"resources": {"kinds": ["Pod"]}}}
EVERY_POD = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods"]}


def with_each_field(schema, path=()):
    """The path of each field, and a value that holds that field alone."""
    if "items" in schema:
        for place, value in with_each_field(schema["items"], (*path, 0)):
            yield place, [(RULE if path[-1] == "rules" else {}) | value]
    for name, part in schema.get("properties", {}).items():
        yield (*path, name), {name: SAMPLES.get(part.get("type"), [] if "items" in part else {})}
        for place, value in with_each_field(part, (*path, name)):
            yield place, {name: value}


@pytest.mark.parametrize("kind", RUN_KINDS, ids=lambda kind: f"{kind.plural}.{kind.group}")
def test_every_field_is_known_and_every_name_is_kept(conformance, kind):
    (theirs,) = load(conformance.parent / "chainsaw" / "kyverno-1.19-crds" / f"{kind.group}_{kind.plural}.yaml")
    ours = next(each for each in load(ROOT / "k8s" / "crds.yaml") if each["metadata"] == named(theirs))
    assert ours["spec"]["scope"] == theirs["spec"]["scope"]
    for key in ("shortNames", "categories"):
        assert set(ours["spec"]["names"].get(key, ())) >= set(theirs["spec"]["names"].get(key, ()))
    served = {each["name"]: each["schema"]["openAPIV3Schema"] for each in ours["spec"]["versions"]}
    unknown = set()
    for version in filter(lambda each: each["served"], theirs["spec"]["versions"]):
        assert served[version["name"]] == {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
        schema = version["schema"]["openAPIV3Schema"]["properties"]["spec"]
        least = (
            {"matchConstraints": {"resourceRules": [EVERY_POD]}} if "matchConstraints" in schema["properties"] else {}
        )
        for _, spec in with_each_field(schema, ("spec",)):
            head = {"apiVersion": f"{kind.group}/{version['name']}", "kind": kind.kind, "metadata": {"name": "a"}}
            unknown.update(each for each in problems_of(head | {"spec": least | spec}) if "unknown field" in each)
    assert unknown == set()


def named(definition):
    return {"name": definition["metadata"]["name"]}
