"""The mutating twin of a rule that verifies images. It adds digests, and the validating rule has the last word."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import TypeVar

from proxy.documents.fields import FieldPath
from proxy.model.result import Action, Outcome, Status
from proxy.model.rule import Body, Phase, Rule
from proxy.model.scope import Scope
from proxy.policy.images.extraction import with_texts
from proxy.policy.images.references import Reference
from proxy.policy.images.rounds import Round

A = TypeVar("A")
T = TypeVar("T")


def pinning_twin(rule: Rule, build: Callable[[], Body]) -> Rule:
    facts = replace(rule.facts, idempotent=True, follows_scale=False, pins_images=True)
    return replace(rule, phase=Phase.MUTATE, build=build, for_update=None, facts=facts)


def enforces(scope: Scope) -> bool:
    """A rule that only audits changes nothing."""
    return Action.DENY in scope.rule.action_for(scope)


def pinned_text(reference: Reference, digest: str) -> str:
    """With its registry written out, so that no runtime's search list leads elsewhere."""
    return f"{reference.image.reference}@{digest}"


def end_on_outage(found: Round[A, T], scope: Scope) -> None:
    """Where an error refuses the request, the validating rule need not wait for the same registry again."""
    if found.outages and scope.rule.policy.fail_closed and not found.denials:
        raise found.outages[0]


def patched(scope: Scope, texts: Mapping[FieldPath, str]) -> Outcome | None:
    after = with_texts(scope.object, texts) if texts else scope.object
    return None if after == scope.object else Outcome(Status.PASS, "mutated image digest", after)
