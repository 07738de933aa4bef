"""Fields that came with later versions of Kyverno."""

from datetime import UTC, datetime

import pytest

from proxy.model.scope import Scope
from tests.support.cel import exception, mutating, validating
from tests.support.engine import Engine
from tests.support.reviews import pod, policy

JUNE = datetime(2040, 6, 1, tzinfo=UTC).timestamp()


@pytest.mark.parametrize(
    "fields",
    [
        {"expiresAt": "2040-06-01T02:00:00+02:00"},
        {"expiresAt": "2040-06-01T00:00:00Z", "annotations": {"admission-proxy/expires": "2041-01-01T00:00:00Z"}},
        {"expiresAt": "2041-01-01T00:00:00Z", "annotations": {"admission-proxy/expires": "2040-06-01T00:00:00Z"}},
    ],
)
def test_an_exception_stops_counting_at_its_earliest_expiry_with_no_reload(fields, monkeypatch):
    engine = Engine(validating("false"), exception(**fields))
    assert [each.expires for each in engine.bundle.exceptions] == [JUNE]
    for now, allowed in ((JUNE - 1, True), (JUNE, False)):
        monkeypatch.setattr(Scope, "now", lambda _, now=now: now)
        assert engine.decide(pod()).allowed is allowed


@pytest.mark.parametrize("text", ["tomorrow", "2040-06-01", ""])
def test_an_exception_whose_expiry_cannot_be_read_excuses_nothing(text):
    engine = Engine(validating("false"), exception(expiresAt=text), broken=True)
    assert "spec.expiresAt" in str(engine.bundle.findings[0])
    assert not engine.decide(pod()).allowed


@pytest.mark.parametrize(("emits", "labels", "count"), [(True, {}, 1), (True, {"a": "b"}, 0), (False, {}, 0)])
def test_emit_warning_tells_of_a_mutation_that_changed_the_object(emits, labels, count):
    adds = policy("adds", mutate={"patchStrategicMerge": {"metadata": {"labels": {"a": "b"}}}})
    adds["spec"]["emitWarning"] = emits
    _, decision = Engine(adds).mutated(pod(labels=labels))
    assert [": mutated Pod/" in each for each in decision.warnings] == [True] * count


def test_a_mutations_audit_annotations_see_its_result():
    adds = mutating(
        "Object{metadata: Object.metadata{labels: {'a': 'b'}}}",
        auditAnnotations=[{"key": "label", "valueExpression": "object.metadata.labels.a"}],
    )
    mutated, decision = Engine(adds).mutated(pod())
    assert (mutated["metadata"]["labels"], decision.audit_annotations) == ({"a": "b"}, {"rules.label": "b"})


@pytest.mark.parametrize(("mode", "excuses"), [("Kubernetes", True), ("Envoy", False)])
def test_an_exception_for_another_engine_excuses_nothing(mode, excuses):
    engine = Engine(validating("false"), exception(evaluationMode=mode, properties={"ticket": "1"}), broken=not excuses)
    assert engine.decide(pod()).allowed is excuses
