"""For `check --cluster`: when each exception expires, and how many stored objects it excuses."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from time import time
from typing import NamedTuple

from proxy.documents.files import InputError
from proxy.impact.attempt import Attempt, Passage, creation
from proxy.impact.known_lookups import KnownLookups
from proxy.impact.prediction import Prediction, Predictor
from proxy.kube.stored_objects import matchable_resources
from proxy.model.result import Result, Status
from proxy.model.rule import PolicyException
from proxy.model.scope import Scope
from proxy.offline.blocking_cluster import BlockingCluster
from proxy.offline.static_discovery import StaticDiscovery
from proxy.policy.exception_targets import missing_targets_in
from proxy.policy.load import Bundle
from proxy.review.routing import Jurisdiction


class ExceptionUsage(NamedTuple):
    exception: PolicyException
    excused: int
    """Stored objects that a rule would refuse, report or change without it."""
    in_doubt: int
    """Stored objects for which one of its rules reads what is not known, such as the requester."""
    warnings: Sequence[str]


class ExceptionCensus:
    """Only the kinds that an excused rule can match are listed."""

    def __init__(self, bundle: Bundle, cluster: BlockingCluster) -> None:
        self._bundle, self._cluster = bundle, cluster
        self._excusing = {
            rule: covering
            for policy in bundle.policies
            for rule in policy.rules
            if (covering := [exception for exception in bundle.exceptions if exception.covers(rule)])
        }
        policies = list(dict.fromkeys(rule.policy for rule in self._excusing))
        cluster.lookups.set_global_entries(bundle.global_entries)
        lookups = KnownLookups(StaticDiscovery(), bundle.global_entries, cluster, calls_services=False)
        self._with = Predictor(Bundle(policies, list(map(self._observed, bundle.exceptions))), lookups, Jurisdiction())
        self._without = Predictor(Bundle(policies), lookups, Jurisdiction())
        self._excused: Counter[PolicyException] = Counter()
        self._in_doubt: Counter[PolicyException] = Counter()
        self._passed_over: set[PolicyException] = set()
        """Those that were found not to apply to the present object."""

    def _observed(self, exception: PolicyException) -> PolicyException:
        def applies(scope: Scope) -> bool:
            if not (verdict := exception.applies(scope)):
                self._passed_over.add(exception)
            return verdict

        # One that is left out of a plan would never be asked.
        return replace(exception, applies=applies, concerns=lambda _: True)

    def take(self, on_object: Callable[[], None]) -> list[ExceptionUsage]:
        now = time()
        warnings = missing_targets_in(self._bundle)
        for resource in matchable_resources(self._cluster.resources, list(self._excusing)):
            try:
                for value in self._cluster.objects(resource):
                    on_object()
                    self._count(creation(value, resource.plural, Passage.ADMITTED, now, {}))
            except InputError as error:
                rules = (rule for rule in self._excusing if matchable_resources([resource], [rule]))
                for exception in {each for rule in rules for each in self._excusing[rule]}:
                    warnings[exception].append(f"its count may be too low: {error}")
        return [
            ExceptionUsage(
                exception,
                self._excused[exception],
                self._in_doubt[exception],
                warnings[exception],
            )
            for exception in sorted(self._bundle.exceptions, key=lambda each: each.key)
        ]

    def _count(self, attempt: Attempt) -> None:
        self._passed_over.clear()
        excepted = _as_stored(self._with, attempt)
        excused: set[PolicyException] = set()
        in_doubt = {exception for rule in excepted.doubts for exception in self._excusing.get(rule, ())}
        in_doubt -= self._passed_over
        if skipped := [result for result in excepted.results if result.outcome.exceptions]:
            plain = _as_stored(self._without, attempt)
            acting = {result.rule for result in plain.results if _acts(result)}
            for rule, outcome, _ in skipped:
                applied = (each for each in self._excusing[rule] if each.key in outcome.exceptions)
                if rule in acting:
                    excused.update(applied)
                elif rule in plain.doubts:
                    in_doubt.update(applied)
        self._excused.update(excused)
        self._in_doubt.update(in_doubt - excused)


def _as_stored(predictor: Predictor, attempt: Attempt) -> Prediction:
    mutation = predictor.mutate(attempt, attempt.subject)
    return predictor.validate(attempt, mutation._replace(mutated=attempt.subject))


def _acts(result: Result) -> bool:
    return result.outcome.status in (Status.FAIL, Status.ERROR) or result.outcome.patched is not None
