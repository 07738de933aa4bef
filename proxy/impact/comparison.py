"""How new policies treat an attempt, against how the baseline does."""

from collections.abc import Iterable, Iterator
from enum import StrEnum
from typing import Final, NamedTuple

from proxy.findings.record import shown_message
from proxy.impact.attempt import Attempt, Passage
from proxy.impact.prediction import Prediction, Predictor
from proxy.model.result import Result, Status
from proxy.model.rule import Phase, Rule
from proxy.policy.load import Bundle
from proxy.policy.sameness import unchanged_policies
from proxy.review.partial import DoubtingRuntime, Gap
from proxy.review.routing import Jurisdiction
from proxy.rules.patch.json_patch import diff, same
from proxy.values.json import Json

_MOST_PATHS: Final = 5


class Effect(StrEnum):
    NEWLY_REFUSED = "newly refused"
    NEWLY_ADMITTED = "newly admitted"
    PATCHED_DIFFERENTLY = "patched differently"
    NEWLY_AUDITED = "newly audited"
    """It fails a rule that does not refuse."""
    CANNOT_TELL = "cannot tell"
    STILL_REFUSED = "still refused"
    UNCHANGED = "unchanged"


class RuleEffect(NamedTuple):
    effect: Effect
    rule: Rule
    message: str


class _RuleName(NamedTuple):
    """What a rule of the baseline shares with its new version."""

    policy: str
    rule: str

    @classmethod
    def of(cls, rule: Rule) -> "_RuleName":
        return cls(rule.policy.key, rule.name)


class Comparer:
    def __init__(self, new: Bundle, baseline: Bundle, runtime: DoubtingRuntime, jurisdiction: Jurisdiction) -> None:
        self._new = Predictor(new, runtime, jurisdiction)
        self._baseline = Predictor(baseline, runtime, jurisdiction)
        self._unchanged = unchanged_policies(new, baseline)

    def compare(self, attempt: Attempt) -> list[RuleEffect] | None:
        """No effect means that nothing changes. None means that no rule is for such a request."""
        stored = attempt.request["object"]
        sent = attempt.sent or stored
        patched_before, patched_after = self._baseline.mutate(attempt, sent), self._new.mutate(attempt, sent)
        before, after = patched_before, patched_after
        # The stored object has the work of other webhooks too, so it is the one to validate. But it also has that of
        # the baseline, which the new policies may no longer do.
        if sent is not stored and (before.mutated is sent or same(before.mutated, after.mutated)):
            before, after = self._baseline.mutate(attempt, stored), self._new.mutate(attempt, stored)
        before, after = self._baseline.validate(attempt, before), self._new.validate(attempt, after)
        if not (before.is_covered or after.is_covered):
            return None
        if decided := self._change_of_verdict(attempt, before, after):
            return decided
        if attempt.passage is Passage.DENIED:
            return None  # Neither set refuses it, so something else did and still would.
        return [*self._change_of_patch(patched_before, patched_after), *_newly_audited(attempt, before, after)]

    def _change_of_verdict(self, attempt: Attempt, before: Prediction, after: Prediction) -> list[RuleEffect]:
        refused_before, refused_after = _denials(before), _denials(after)
        if not (refused_before or refused_after or before.doubts or after.doubts):
            return []
        if mutations := self._doubts_of_mutation(attempt, before, after):
            return _cannot_tell(mutations)
        if refused_after:
            if refused_before or attempt.passage is Passage.DENIED:
                return _effects(Effect.STILL_REFUSED, refused_after, attempt)
            # A rule that now refuses may have done so before, if its old version is in doubt.
            may_have_refused = {_RuleName.of(rule): rule for rule in before.doubts if rule.may_deny}
            if newly := [each for each in refused_after if _RuleName.of(each.rule) not in may_have_refused]:
                return _effects(Effect.NEWLY_REFUSED, newly, attempt)
            return _cannot_tell({rule: before.doubts[rule] for rule in may_have_refused.values()})
        if refused_before:
            may_refuse = {rule: what for rule, what in after.doubts.items() if rule.may_deny}
            return _cannot_tell(may_refuse) or _effects(Effect.NEWLY_ADMITTED, refused_before, attempt)
        # Whatever an unchanged rule would say of the same object, it would say under both sets.
        doubts = before.doubts | after.doubts
        if same(before.mutated, after.mutated):
            doubts = {rule: what for rule, what in doubts.items() if rule.policy not in self._unchanged}
        return _cannot_tell(doubts)

    def _doubts_of_mutation(self, attempt: Attempt, before: Prediction, after: Prediction) -> dict[Rule, str]:
        """Those that leave it open which object is validated."""
        if Gap.OBJECT in attempt.gaps:
            return {}  # Only rules that do not read the object have a result.
        doubts = {rule: what for rule, what in (before.doubts | after.doubts).items() if rule.phase is Phase.MUTATE}
        if attempt.passage is Passage.ADMITTED:
            # The object already has the work of a mutation that stays as it is.
            return {rule: what for rule, what in doubts.items() if rule.policy not in self._unchanged}
        return doubts

    def _change_of_patch(self, before: Prediction, after: Prediction) -> list[RuleEffect]:
        if same(before.mutated, after.mutated):
            return []
        patching = [result.rule for result in (*before.results, *after.results) if result.outcome.patched is not None]
        changed = [rule for rule in patching if rule.policy not in self._unchanged] or patching
        message = _paths(before.mutated, after.mutated)
        return [RuleEffect(Effect.PATCHED_DIFFERENTLY, rule, message) for rule in _each_once(changed)]


def _denials(prediction: Prediction) -> list[Result]:
    return [result for result in prediction.results if result.denies]


def _effects(effect: Effect, results: Iterable[Result], attempt: Attempt) -> list[RuleEffect]:
    kind = attempt.request["kind"]["kind"]
    return [RuleEffect(effect, result.rule, shown_message(result, kind)) for result in results]


def _each_once(rules: Iterable[Rule]) -> Iterable[Rule]:
    return {_RuleName.of(rule): rule for rule in rules}.values()


def _cannot_tell(doubts: dict[Rule, str]) -> list[RuleEffect]:
    return [RuleEffect(Effect.CANNOT_TELL, rule, doubt_message(doubts[rule])) for rule in _each_once(doubts)]


def doubt_message(what: str) -> str:
    return f"it reads {what}, which is not known"


def _failures(prediction: Prediction) -> Iterator[Result]:
    return (result for result in prediction.results if result.outcome.status in (Status.FAIL, Status.ERROR))


def _newly_audited(attempt: Attempt, before: Prediction, after: Prediction) -> list[RuleEffect]:
    known = {_RuleName.of(result.rule) for result in _failures(before)}
    newly = (result for result in _failures(after) if _RuleName.of(result.rule) not in known)
    return _effects(Effect.NEWLY_AUDITED, newly, attempt)


def _paths(before: Json, after: Json) -> str:
    """Values are left out, since one may be from a Secret or a lookup."""
    operations = [f"{operation['op']} {operation['path']}" for operation in diff(before, after)]
    more = len(operations) - _MOST_PATHS
    return ", ".join(operations[:_MOST_PATHS]) + (f", and {more} more" if more > 0 else "")
