"""One object through every policy: mutations, then validations of what they made."""

from collections.abc import Sequence
from typing import Final, NamedTuple

from proxy.model.request import Request
from proxy.model.result import Result
from proxy.model.rule import WRITE_PHASES, Phase, Policy, Rule
from proxy.offline.file_lookups import FileLookups, LiveSource
from proxy.offline.mock_inputs import MockInputs, Variables, overlay
from proxy.offline.requests import Identity, Subject, build_request, without_stray_namespace
from proxy.offline.static_discovery import StaticDiscovery
from proxy.offline.variable_overrides import VariableOverrides
from proxy.offline.written_form import as_written
from proxy.policy.load import Bundle
from proxy.review.reviewer import Review, Reviewer
from proxy.review.routing import Delivery, RoutingSnapshot
from proxy.review.runner import OFFLINE, InlineRunner
from proxy.schemas.defaults import with_defaults
from proxy.schemas.wire_form import wire_form
from proxy.values.json import Json

_MUTATION: Final = Delivery(Phase.MUTATE)
_VALIDATION: Final = Delivery(Phase.VALIDATE)


class Evaluation(NamedTuple):
    subject: Subject
    results: list[Result]
    patched: Json
    """The object after every mutation."""
    outputs: dict[Policy, Json]
    """The object after each policy's mutations, where policies ran one by one."""


class _Stage(NamedTuple):
    """Policies that run together, on one request for each phase."""

    policies: Sequence[Policy]
    reviewer: Reviewer
    mutates: bool
    write_phases: Sequence[Phase]


def changes_trigger(rule: Rule) -> bool:
    """Such a rule runs for target resources alone. For a request, its policy's mutation shows the same change."""
    return rule.facts.writes is not None and rule.facts.writes.changes_trigger


class Evaluator:
    def __init__(
        self,
        bundle: Bundle,
        mocks: MockInputs,
        *,
        order: Sequence[Policy] | None = None,
        live: LiveSource | None = None,
        explain: bool = False,
    ) -> None:
        """Policies run as they do in the webhook, or one by one in the given order."""
        self._mocks = mocks
        self.operation = ""
        """If set, that of every request, whatever the values say."""
        self.kinds = StaticDiscovery(
            {target.kind for policy in bundle.policies for rule in policy.all_rules for target in rule.match.targets}
        )
        self.host = FileLookups(self.kinds, bundle.global_entries, live)
        self._presets = VariableOverrides(mocks, can_look_up=live is not None or mocks.has_cluster_objects)
        self.host.before_rule = self._presets.apply
        self.host.reply_to = mocks.reply_to
        self.host.given_images = mocks.images
        for resource in mocks.objects:
            self.kinds.learn(resource)
        for resource in mocks.objects:
            self.host.add(resource)
        whole = RoutingSnapshot.of(bundle.policies, bundle.exceptions, explain=explain)
        if order is None and mocks.by_resource:
            order = whole.policies  # Each policy may be given a request of its own.
        alone = (RoutingSnapshot.of([policy], bundle.exceptions, explain=explain) for policy in order or ())
        self._stages = [self._stage(snapshot) for snapshot in ([whole] if order is None else alone)]

    def _stage(self, snapshot: RoutingSnapshot) -> _Stage:
        mutates = any(rule.phase is Phase.MUTATE for policy in snapshot.policies for rule in policy.rules)
        writing = {rule.phase for policy in snapshot.policies for rule in policy.write_rules}
        reviewer = Reviewer(lambda: snapshot, InlineRunner(self.host), OFFLINE)
        return _Stage(snapshot.policies, reviewer, mutates, [phase for phase in WRITE_PHASES if phase in writing])

    def evaluate(self, subject: Subject) -> Evaluation:
        if subject.identity.kind:
            self.kinds.learn(subject.value)
        if subject.is_target:
            return Evaluation(subject, self._writes(subject, subject.value), subject.value, {})
        results: list[Result] = []
        outputs: dict[Policy, Json] = {}
        written = subject.value
        is_manifest = bool(subject.identity.kind) and not subject.is_stored
        current = sent = wire_form(without_stray_namespace(written, self.kinds)) if is_manifest else written
        for stage in self._stages:
            if stage.mutates:
                review = self._review(stage, _MUTATION, subject.identity, current)
                results += (result for result in review.results if not result.rule.facts.pins_images)
                if review.object is not review.request.object:
                    current = review.object
            if len(stage.policies) == 1:
                outputs[stage.policies[0]] = as_written(written, sent, current)
        judged = stored = written if subject.is_stored else current
        if is_manifest:
            # The API server decodes what mutations made, and fills in defaults again.
            judged = with_defaults(sent if current is sent else wire_form(current))
        for stage in self._stages:
            results += self._review(stage, _VALIDATION, subject.identity, judged).results
        return Evaluation(subject, results + self._writes(subject, stored), as_written(written, sent, current), outputs)

    def _writes(self, subject: Subject, stored: Json) -> list[Result]:
        """What rules would want once the object is stored."""
        return [
            result
            for stage in self._stages
            for phase in stage.write_phases
            if subject.identity.kind
            for result in stage.reviewer.review_writes_blocking(
                self._request(stage, subject.identity, stored), phase
            ).results
            if changes_trigger(result.rule) == subject.is_target
        ]

    def _review(self, stage: _Stage, delivery: Delivery, identity: Identity, value: Json) -> Review:
        return stage.reviewer.review_blocking(self._request(stage, identity, value), delivery)

    def _request(self, stage: _Stage, identity: Identity, value: Json) -> Request:
        variables = self._variables(stage.policies, identity)
        if self.operation:
            variables = overlay(variables, {"request": {"operation": self.operation}})
        self._presets.variables = variables
        return build_request(identity, value, variables, self._mocks, self.kinds)

    def _variables(self, policies: Sequence[Policy], identity: Identity) -> Variables:
        mocks = self._mocks
        variables = mocks.everywhere
        if mocks.by_resource:
            for policy in {policies[0].name: None, policies[0].key: None}:
                for resource in (identity.name, f"{identity.namespace}/{identity.name}"):
                    variables = overlay(variables, mocks.by_resource.get((policy, resource), {}))
        return overlay(variables, mocks.forced) if mocks.forced else variables
