"""One run of `impact`: attempts in, a tally out."""

from collections.abc import Mapping
from time import time
from typing import Final, NamedTuple

from proxy.impact.attempt import Attempt, Passage, creation
from proxy.impact.comparison import Comparer, Effect, RuleEffect, doubt_message
from proxy.impact.known_lookups import A_NAMESPACE, KnownLookups
from proxy.impact.pod_templates import next_rollout, rolls_out
from proxy.impact.tally import EffectTally, Workload
from proxy.model.rule import Rule
from proxy.offline.requests import Subject, without_stray_namespace
from proxy.review.partial import Gap
from proxy.schemas.defaults import with_defaults
from proxy.schemas.wire_form import wire_form
from proxy.values.json import Json, dig, text_at
from proxy.values.kubernetes.owners import ObjectName, Owners, controller_of

_NEEDS_NAMESPACE: Final = doubt_message(A_NAMESPACE)


class _Forecast(NamedTuple):
    """The effects on an object that a rollout would create."""

    attempt: Attempt
    effects: list[RuleEffect]
    stands_alone: bool
    """Whether it is a finding of its own, since the workload itself shows no change."""


class Assessment:
    def __init__(
        self, comparer: Comparer, lookups: KnownLookups, requester: Mapping[str, Json], namespace: str
    ) -> None:
        """Without a `requester` it is unknown who creates objects, and without a `namespace` all count."""
        self._namespace = namespace
        self._comparer = comparer
        self._lookups = lookups
        self._requester = requester
        self._now = time()
        self._tally = EffectTally()
        self._owners = Owners()
        self._forecasts: dict[Workload, list[_Forecast]] = {}
        self._with_pods: set[Workload] = set()
        self._waiting: list[Attempt] = []

    def add_stored(self, value: Json, plural: str) -> None:
        if value["kind"] == "Pod" and dig(value, "metadata", "annotations", "kubernetes.io/config.mirror"):
            self._tally.uncovered += 1  # A node made it, and the webhook is sent no node's request.
            return
        attempt = creation(value, plural, Passage.ADMITTED, self._now, self._requester)
        self._add(attempt, self._comparer.compare(attempt))

    def add_manifest(self, value: Json) -> None:
        attempt = self._creation(value, self._requester)
        self._learn_namespace(attempt)
        if not self._is_chosen(attempt):
            return
        effects = self._comparer.compare(attempt)
        if any(each.message == _NEEDS_NAMESPACE for each in effects or ()):
            self._waiting.append(attempt)  # Its Namespace may be in a later file.
        else:
            self._add(attempt, effects)

    def add_logged(self, attempt: Attempt) -> None:
        self._learn_namespace(attempt)
        if self._is_chosen(attempt):
            self._add(attempt, self._comparer.compare(attempt), is_logged=True)

    def finish(self) -> EffectTally:
        for attempt in self._waiting:
            self._add(attempt, self._comparer.compare(attempt))
        for workload, forecasts in self._forecasts.items():
            for attempt, effects, stands_alone in forecasts:
                # A real Pod tells more than a template, which lacks what the API server and other webhooks add.
                if attempt.subject["kind"] != "Pod" or workload not in self._with_pods:
                    if stands_alone:
                        self._tally.add(attempt, workload, effects)
                    if refusing := _refusing(effects):
                        self._tally.add_offence(attempt, workload, refusing)
                        self._tally.add_stall(workload, refusing)
        return self._tally

    def _is_chosen(self, attempt: Attempt) -> bool:
        return self._namespace in ("", attempt.request["namespace"])

    def _creation(self, value: Json, requester: Mapping[str, Json]) -> Attempt:
        kinds, group = self._lookups.kinds, value["apiVersion"].rpartition("/")[0]
        kinds.learn(value)
        plural = kinds.plural(group, value["kind"])
        sent = with_defaults(wire_form(without_stray_namespace(Subject.from_file(value).value, kinds)))
        return creation(sent, plural, Passage.MANIFEST, self._now, requester)

    def _learn_namespace(self, attempt: Attempt) -> None:
        if attempt.resource == ("", "namespaces") and _leaves_an_object(attempt):
            self._lookups.add_namespace(attempt.subject)

    def _add(self, attempt: Attempt, effects: list[RuleEffect] | None, *, is_logged: bool = False) -> None:
        value, operation = attempt.subject, attempt.request["operation"]
        self._owners.learn(value)
        workload = Workload(text_at(value, "metadata", "namespace"), self._owners.workload_of(value))
        if operation == "DELETE":
            self._forecasts.pop(Workload(workload.namespace, ObjectName.of(value)), None)
        elif rolls_out(value) and _leaves_an_object(attempt):
            self._forecast(value, workload, stands_alone=not (effects or is_logged))
        if effects is None:
            self._tally.uncovered += 1
            return
        self._tally.add(attempt, workload, effects)
        is_rolled_out = operation == "CREATE" and value["kind"] == "Pod" and controller_of(value) is not None
        if is_rolled_out:
            self._with_pods.add(workload)
        if refusing := _refusing(effects):
            self._tally.add_offence(attempt, workload, refusing)
            is_finished = workload.name.kind == "Job" and text_at(value, "status", "phase") == "Succeeded"
            if is_rolled_out and not is_finished:
                self._tally.add_stall(workload, refusing)

    def _forecast(self, value: Json, workload: Workload, *, stands_alone: bool) -> None:
        """A controller creates these, and not the requester of the workload."""
        forecasts = self._forecasts.pop(workload, [])
        if controller_of(value) is None:
            forecasts = []  # This version replaces the last. An operator's workload may have several parts.
        for created in next_rollout(value):
            attempt = self._creation(created, {})
            if effects := self._comparer.compare(attempt):
                forecasts.append(_Forecast(attempt, effects, stands_alone))
                stands_alone = False
        if forecasts:
            self._forecasts[workload] = forecasts


def _leaves_an_object(attempt: Attempt) -> bool:
    request = attempt.request
    is_write = request["operation"] in ("CREATE", "UPDATE") and not request.get("subResource")
    return is_write and Gap.OBJECT not in attempt.gaps and attempt.passage is not Passage.DENIED


def _refusing(effects: list[RuleEffect]) -> list[Rule]:
    return [each.rule for each in effects if each.effect is Effect.NEWLY_REFUSED]
