"""Which requests a trigger's stored state stands for, given what the ledger says was handled."""

from dataclasses import dataclass
from time import time
from typing import NamedTuple

from proxy.kube.discovery import Resource
from proxy.model.rule import Phase
from proxy.reconcile.evaluation import node_of
from proxy.reconcile.ledger import Firing, Mark
from proxy.reconcile.own_writes import Authorship
from proxy.reconcile.rulebook import ActiveRule
from proxy.reconcile.triggers import Trigger
from proxy.values.json import Json


class Cause(NamedTuple):
    """A request that a rule is run for."""

    operation: str
    at: float
    fires: bool
    """False when it is only run again, for what it has fired for before."""
    is_write: bool = False
    """Whether it is a write of the trigger, and not the rule's own beginning or the passing of time."""


@dataclass(slots=True)
class Situation:
    active: ActiveRule
    firing: Firing
    resource: Resource
    trigger: Trigger
    value: Json
    before: Json
    """The trigger before its latest changes, if a watch saw that."""
    mark: Mark
    seen: str
    authorship: Authorship

    @property
    def operations(self) -> frozenset[str]:
        return self.active.operations.get((self.resource, self.firing.subresource), frozenset())

    @property
    def is_new(self) -> bool:
        record = self.active.record
        return (self.trigger.created, self.trigger.revision) > (record.since, record.since_revision)


def causes_of(situation: Situation, lineage: str, *, is_due_again: bool) -> list[Cause]:
    """The requests to try, of which the first that the rule applies to counts. `lineage` is the rule's own."""
    active, mark, trigger = situation.active, situation.mark, situation.trigger
    facts, authorship = active.facts, situation.authorship
    causes = [each._replace(is_write=True) for each in _writes(situation) if facts.on_requests]
    usual = "CREATE" if "CREATE" in situation.operations else "UPDATE"
    if facts.on_existing and (mark.revision != active.revision or is_due_again):
        at = mark.at if mark.revision == active.revision else max(trigger.changed, active.record.since)
        causes.insert(
            0 if mark.seen and authorship.is_as_we_left_it else len(causes),
            Cause(usual, at, fires=mark.revision != active.revision or not mark.operation),
        )
    if facts.skips_own_writes and lineage not in authorship.ancestry:
        causes = [each for each in causes if not _is_our_doing(each, situation)]
    causes = [each for each in causes if each.operation in situation.operations]
    if (facts.synchronize and (mark.operation or mark.owned)) or mark.lacks_source:
        causes.append(Cause(mark.operation or usual, mark.at or trigger.created, fires=False))
    return causes


def _writes(situation: Situation) -> list[Cause]:
    """The writes of the trigger that have not been handled. Several of them merge into one."""
    mark, trigger, subresource = situation.mark, situation.trigger, situation.firing.subresource
    if mark.seen == situation.seen:
        return []
    changed = trigger.status_changed if subresource == "status" else trigger.changed
    is_changed = bool(mark.seen or situation.before) or changed > max(trigger.created, situation.active.record.since)
    if subresource == "binding":
        is_bound = node_of(situation.value) and (situation.is_new or mark.seen or situation.before)
        return [Cause("CREATE", trigger.created, fires=True)] if is_bound else []
    created = [Cause("CREATE", trigger.created, fires=True)] if situation.is_new and not mark.seen else []
    # Managed fields keep their time when a write only removes something.
    at = changed if changed > mark.at else time()
    return created + ([Cause("UPDATE", at, fires=True)] if is_changed else [])


def _is_our_doing(cause: Cause, situation: Situation) -> bool:
    authorship = situation.authorship
    if not cause.is_write:
        return authorship.is_generated and situation.active.rule.phase is Phase.GENERATE
    return authorship.is_generated if cause.operation == "CREATE" else authorship.is_as_we_left_it
