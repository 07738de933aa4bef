import pytest

from proxy.model.lookup import Reply
from proxy.model.scope import Runtime
from tests.support.engine import Engine, problems_of
from tests.support.reviews import deployment, label_policy, pod


def exception(policy="require-team", rules=("check",), annotations=None, **spec):
    match = {"any": [{"resources": {"kinds": ["Pod", "Deployment"], "names": ["web*"]}}]}
    return {
        "apiVersion": "kyverno.io/v2",
        "kind": "PolicyException",
        "metadata": {"name": "legacy", "namespace": "ops", "annotations": annotations},
        "spec": {"exceptions": [{"policyName": policy, "ruleNames": list(rules)}], "match": match, **spec},
    }


def test_it_excuses_only_the_named_rules_and_objects():
    engine = Engine(label_policy(), exception())
    assert engine.outcome(pod("web")).message == "rule is skipped due to policy exceptions ops/legacy"
    assert engine.status(pod("db")) == "fail"
    assert engine.status(deployment(pod("web"))) == "fail"
    assert Engine(label_policy(), exception(rules=["*check"])).status(deployment(pod("web"))) == "skip"


def test_a_namespaced_policy_is_named_with_its_namespace():
    rules = label_policy(namespace="default")
    assert Engine(rules, exception()).status(pod()) == "fail"
    assert Engine(rules, exception("default/require-team")).status(pod()) == "skip"


@pytest.mark.parametrize(("labels", "status"), [({"old": "yes"}, "skip"), ({"old": "no"}, "fail"), (None, "fail")])
def test_conditions_must_hold(labels, status):
    conditions = {"all": [{"key": "{{ request.object.metadata.labels.old }}", "operator": "Equals", "value": "yes"}]}
    assert Engine(label_policy(), exception(conditions=conditions)).status(pod(labels=labels)) == status


@pytest.mark.parametrize(("label", "status"), [("old-1", "skip"), ("*", "fail")])
def test_a_requesters_wildcard_does_not_meet_a_condition(label, status):
    conditions = {"all": [{"key": "{{ request.object.metadata.labels.app }}", "operator": "AnyIn", "value": ["old-*"]}]}
    assert Engine(label_policy(), exception(conditions=conditions)).status(pod(labels={"app": label})) == status


@pytest.mark.parametrize(("time", "status"), [("2999-01-01T00:00:00Z", "skip"), ("2020-01-01T00:00:00+02:00", "fail")])
def test_it_ends_when_it_expires(time, status):
    assert Engine(label_policy(), exception(annotations={"admission-proxy/expires": time})).status(pod()) == status


@pytest.mark.parametrize("time", ["soon", "2999-01-01", "2999-01-01T00:00:00"])
def test_an_unreadable_expiry_excuses_nothing(time):
    document = exception(annotations={"admission-proxy/expires": time})
    assert "RFC 3339" in problems_of(document)[0]
    assert Engine(label_policy(), document, broken=True).status(pod()) == "fail"


def equal(key, value):
    return {"key": key, "operator": "Equals", "value": value}


def test_an_empty_any_asks_nothing():
    engine = Engine(label_policy(), exception(conditions={"any": [], "all": [equal("{{ request.name }}", "web")]}))
    assert [engine.status(pod(name)) for name in ("web", "web2")] == ["skip", "fail"]


@pytest.mark.parametrize("wrap", [lambda each: each, deployment])
def test_conditions_see_the_context_of_the_rule(wrap):
    context = [{"name": "first", "variable": {"jmesPath": "request.object.spec.containers[0].image"}}]
    excuse = exception(rules=["*check"], conditions={"all": [equal("{{ first }}", "old")]})
    engine = Engine(label_policy(context=context), excuse)
    assert [engine.status(wrap(pod(image=image))) for image in ("old", "new")] == ["skip", "fail"]


class Settings(Runtime):
    def peek(self, lookup, scope):
        return Reply({"data": {"word": "right"}})


@pytest.mark.parametrize(("annotations", "status"), [({}, "fail"), ({"admission-proxy/reveal": "settings"}, "skip")])
def test_conditions_cannot_guess_at_hidden_data(annotations, status):
    context = [
        {"name": "settings", "configMap": {"name": "settings", "namespace": "ops"}},
        {"name": "word", "variable": {"jmesPath": "settings.data.word"}},
    ]
    excuse = exception(conditions={"all": [equal("{{ word }}", "right")]})
    engine = Engine(label_policy(context=context, annotations=annotations), excuse, host=Settings())
    assert engine.status(pod()) == status
