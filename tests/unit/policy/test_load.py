import copy

import pytest

from proxy.documents.files import Document
from proxy.policy.load import Loader
from proxy.policy.options import CompileOptions
from tests.support.engine import Engine, load, problems_of
from tests.support.reviews import deployment, label_policy, pod, policy

WITH_KMS = {"imageReferences": ["*"], "attestors": [{"entries": [{"keys": {"kms": "awskms:///alias/a"}}]}]}


@pytest.mark.parametrize(
    ("document", "cause"),
    [
        ({**label_policy(), "kind": "ClusterPolcy"}, 'did you mean "ClusterPolicy"'),
        ({**label_policy(), "apiVersion": "kyverno.oi/v1"}, 'did you mean the group "kyverno.io"'),
        ({**label_policy(), "apiVersion": "kyverno.io/v9"}, "has the versions v1, v2beta1"),
        ({**label_policy(), "kind": "CleanupPolicy"}, "CleanupPolicy of kyverno.io has the versions v2"),
        (label_policy(kinds=["configmap"]), 'did you mean "ConfigMap"'),
        (label_policy(action="Enfroce"), 'did you mean "Enforce"'),
        (label_policy(spec={"failurPolicy": "Fail"}), 'did you mean "failurePolicy"'),
        (label_policy(annotations={"admission-proxy/timout": "1s"}), 'did you mean "admission-proxy/timeout"'),
        (label_policy(annotations={"admission-proxy/timeout": "5"}), "is not a duration"),
        (label_policy(annotations={"admission-proxy/rule-timeouts": "chek=1s"}), 'did you mean "check"'),
        (policy(validate={"patern": {}}), 'spec.rules[0].validate.patern: unknown field "patern"; did you mean'),
        (policy(validate={"pattern": {}, "deny": {}}), "exactly one of"),
        (policy(generate={"kind": "Secret"}), "generate.apiVersion: this field is required"),
        (policy(verifyImages=[WITH_KMS]), "KMS keys are not supported"),
        (policy(validate={"assert": {"a": 1}}), "assert is not supported"),
        (policy(validate={"manifests": {"attestors": []}}), "manifests is not supported"),
    ],
)
def test_mistakes_are_named(document, cause):
    (problem,) = problems_of(document)
    assert cause in problem


def test_other_documents_are_passed_over():
    assert load(pod(), [1], "text", {"apiVersion": "audit.k8s.io/v1", "kind": "Policy"}).findings == []


def test_a_name_may_be_defined_only_one_way():
    assert len(load(label_policy(), label_policy()).policies) == 1
    assert "defined in another way" in problems_of(label_policy(), label_policy(action="Audit"))[0]


def test_only_what_changed_is_compiled_again():
    loader = Loader(CompileOptions())

    def policies(*documents):
        return loader.load([Document(document, "cluster") for document in documents]).policies

    before = policies(label_policy("a"), label_policy("b"))
    after = policies({**label_policy("a"), "status": {"ready": True}}, label_policy("b", action="Audit"))
    assert after[0] is before[0]
    assert after[1] is not before[1]


def test_a_rule_that_cannot_run_is_an_error_and_the_others_still_run():
    document = label_policy()
    document["spec"]["rules"] += [
        {**policy(verifyImages=[WITH_KMS])["spec"]["rules"][0], "name": "images"},
        {**policy(generate={"kind": "Secret"})["spec"]["rules"][0], "name": "later"},
    ]
    assert Engine(document, broken=True).statuses(pod(labels={"team": "a"})) == {"check": "pass", "images": "error"}


def test_deadlines_come_from_annotations_then_the_policy_then_the_setting():
    def timeout(**options):
        return load(label_policy(**options), rule_timeout=7).policies[0].rules[-1].timeout

    shared = {"admission-proxy/timeout": "500ms"}
    assert timeout() == 7
    assert timeout(spec={"webhookTimeoutSeconds": 3}) == 3
    assert timeout(annotations=shared) == 0.5
    assert timeout(annotations={**shared, "admission-proxy/rule-timeouts": "check=200ms"}) == 0.2


FULL = policy(
    exclude={"any": [{"resources": {"namespaces": ["a"]}, "subjects": [{"kind": "User", "name": "u"}]}]},
    context=[{"name": "v", "variable": {"value": 1, "default": 2}}],
    preconditions={"all": [{"key": "{{ v }}", "operator": "AnyIn", "value": [1]}]},
    validate={
        "message": "m",
        "failureActionOverrides": [{"action": "Audit", "namespaceSelector": {"matchLabels": {"a": "b"}}}],
        "foreach": [{"list": "request.object.spec.containers", "anyPattern": [{"name": "?*"}]}],
    },
    spec={"webhookConfiguration": {"failurePolicy": "Fail"}},
)


def places(value, path=()):
    children = value.items() if type(value) is dict else enumerate(value) if type(value) is list else ()
    return [place for key, child in children for place in ((*path, key), *places(child, (*path, key)))]


@pytest.mark.parametrize("wrong", [None, 1, "x", "", True, [], {}, [None], [1], {"x": 1}, [[]]], ids=repr)
def test_a_value_of_the_wrong_type_is_a_finding_and_never_a_crash(wrong):
    for path in places(FULL):
        document = parent = copy.deepcopy(FULL)
        for key in path[:-1]:
            parent = parent[key]
        parent[path[-1]] = wrong
        engine = Engine(document, broken=True)
        assert not any("internal error" in str(finding) for finding in engine.bundle.findings)
        for resource in (pod(), deployment(pod())):
            assert not any("internal error" in result.outcome.message for result in engine.results(resource))


def test_a_fault_of_the_compiler_names_its_place(monkeypatch):
    monkeypatch.setattr("proxy.policy.load.compile_document", lambda *_: 1 / 0)
    [problem] = problems_of(policy(validate={"deny": {}}))
    assert problem.startswith(f"internal error while compiling (ZeroDivisionError at {__file__}:")
