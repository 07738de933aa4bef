"""What one set of policies would do with an attempt."""

from typing import Final, NamedTuple

from proxy.impact.attempt import Attempt
from proxy.model.result import Result
from proxy.model.rule import Phase, Rule
from proxy.policy.kind_registry import POLICY_RESOURCES
from proxy.policy.load import Bundle
from proxy.review.partial import DoubtingRuntime, PartialRequest, PartialRunner
from proxy.review.reviewer import Review, Reviewer
from proxy.review.routing import Delivery, Jurisdiction, RoutingSnapshot, is_named
from proxy.review.runner import Mode
from proxy.values.json import Json

_MUTATION: Final = Delivery(Phase.MUTATE)
_VALIDATION: Final = Delivery(Phase.VALIDATE)
_MODE: Final = Mode(keeps_passes=False, confirms_denials=False)
_SEED: Final = "impact"
"""Both sets of policies get the same random numbers, so that those never look like a change."""


class Prediction(NamedTuple):
    results: list[Result]
    """Plain passes are left out."""
    doubts: dict[Rule, str]
    mutated: Json
    is_covered: bool
    """Whether any rule is for such a request."""


class Predictor:
    def __init__(self, bundle: Bundle, runtime: DoubtingRuntime, jurisdiction: Jurisdiction) -> None:
        self._doubts = runtime.doubts
        self._phases = {rule.phase for policy in bundle.policies for rule in policy.rules}
        snapshot = RoutingSnapshot.of(bundle.policies, bundle.exceptions)
        self._reviewer = Reviewer(lambda: snapshot, PartialRunner(runtime), _MODE, jurisdiction)

    def mutate(self, attempt: Attempt, value: Json) -> Prediction:
        if Phase.MUTATE not in self._phases:
            return Prediction([], {}, value, is_covered=False)
        return self._predict(attempt, value, _MUTATION)

    def validate(self, attempt: Attempt, mutation: Prediction) -> Prediction:
        """The prediction for both phases. What mutation refuses is never validated."""
        if Phase.VALIDATE not in self._phases or any(result.denies for result in mutation.results):
            return mutation
        validation = self._predict(attempt, mutation.mutated, _VALIDATION)
        return Prediction(
            mutation.results + validation.results,
            mutation.doubts | validation.doubts,
            mutation.mutated,
            mutation.is_covered or validation.is_covered,
        )

    def _predict(self, attempt: Attempt, value: Json, delivery: Delivery) -> Prediction:
        review = self._review(attempt, value, delivery)
        results, doubts = list(review.results), self._doubts.take()
        if attempt.resource in POLICY_RESOURCES:
            results = [result for result in results if _names_a_kind(result.rule)]
            doubts = {rule: what for rule, what in doubts.items() if _names_a_kind(rule)}
        return Prediction(results, doubts, review.object, not review.skipped)

    def _review(self, attempt: Attempt, value: Json, delivery: Delivery) -> Review:
        request = PartialRequest({**attempt.request, "object": value}, attempt.gaps, self._doubts)
        request.resume(_SEED, attempt.time)
        return self._reviewer.review_blocking(request, delivery)


def _names_a_kind(rule: Rule) -> bool:
    """The webhook never lets a wildcard cover policies."""
    return any(map(is_named, rule.match.targets))
