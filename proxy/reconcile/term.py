"""One spell of writing: from reading the ledger until the Lease is lost, Kyverno starts or the process ends."""

import asyncio
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import Final

from proxy.control.events import Events
from proxy.control.policy_conditions import TroubleCondition, edit_status
from proxy.kube.client import KubeClient
from proxy.kube.errors import ApiUnreachable, KubeError
from proxy.kube.installation import Installation
from proxy.kube.reconciler import Reconciler, Task
from proxy.kube.work_queue import WorkerShare, WorkQueue
from proxy.model.lookup import HOLE
from proxy.model.memory_budget import Account
from proxy.model.request import Request
from proxy.model.rule import Phase
from proxy.model.sample import Sample
from proxy.reconcile.cleanup import Cleaner
from proxy.reconcile.connections import Connections
from proxy.reconcile.delete_budget import DeleteBudget
from proxy.reconcile.effects import Effects
from proxy.reconcile.evaluation import RuleEvaluator
from proxy.reconcile.expiry import Expiry
from proxy.reconcile.firings import FiringHandler
from proxy.reconcile.generation import Generator
from proxy.reconcile.ledger import Firing, WriteLedger
from proxy.reconcile.moment import ClusterMoment
from proxy.reconcile.mutation import Mutator
from proxy.reconcile.own_writes import OwnWrites
from proxy.reconcile.rights import KnownRights, describe_missing, literal_resources, rights_for
from proxy.reconcile.rulebook import ActiveRule, Rulebook
from proxy.reconcile.served import ServedKinds
from proxy.reconcile.settings import ReconcileSettings
from proxy.reconcile.sources import SourceWatches
from proxy.reconcile.testimony import Testimony
from proxy.reconcile.triggers import TriggerWatches
from proxy.reconcile.troubles import Troubles
from proxy.reconcile.watches import Reach
from proxy.reconcile.writer import Writer
from proxy.sources.cluster.source import ClusterPolicies
from proxy.sources.store import PolicyStore
from proxy.values.kubernetes.timestamp import format_timestamp

CONDITION: Final = "Reconciled"
_WORKERS: Final = 16
_ALL_TENANTS: Final = WorkerShare(None, 8)
_WORKERS_OF_TENANT: Final = 2
_LONGEST_RETRY: Final = 120.0
_LONGEST_FIRST_PASS: Final = 120.0
_LOOK_AGAIN: Final = 5.0
_ALL_IS_WELL: Final = 300.0


@dataclass(eq=False, kw_only=True)
class Facilities:
    """What the process gives to each term."""

    settings: ReconcileSettings
    client: KubeClient
    installation: Installation
    store: PolicyStore
    policies: ClusterPolicies | None
    served: ServedKinds
    evaluator: RuleEvaluator
    is_left_out: Callable[[Request], bool]
    events: Events | None
    trigger_memory: Account
    start: ClusterMoment | None = None


class WritingTerm:
    """It starts its watches and workers in `group`. With `announce` it is a dry run. Without `cleans_up`, cleanup
    policies and the TTL label are left to Kyverno."""

    def __init__(
        self,
        around: Facilities,
        group: asyncio.TaskGroup,
        ledger: WriteLedger,
        *,
        after_kyverno: bool,
        cleans_up: bool,
        announce: Callable[[str], None] | None = None,
    ) -> None:
        settings, client, served = around.settings, around.client, around.served
        self._around, self._group, self._ledger, self._cleans_up = around, group, ledger, cleans_up
        self._rules_step = Reconciler("rules", self._follow_rules, rest=0.005)
        self._rights_step = Reconciler("rights", self._check_rights, rest=0.2)
        self._status_step = Reconciler("troubles", self._report_troubles, rest=0.2)
        self._condition = TroubleCondition(client, around.policies, CONDITION) if around.policies else None
        self.troubles = troubles = Troubles(around.events, self._status_step.wake)
        budget = DeleteBudget(ledger, settings.max_deletes, settings.delete_window)
        self._writer = writer = Writer(client, served, settings, around.installation.namespace, budget, announce)
        self._rulebook = Rulebook(
            around.store,
            around.policies,
            served,
            ledger,
            writer,
            client=client,
            start=around.start,
            after_kyverno=after_kyverno,
        )
        self._rights = KnownRights(client)
        self._queue = WorkQueue[Firing](
            "triggers",
            lambda firing: self._handler.handle(firing),
            workers=_WORKERS,
            lane=self._lane_of,
            shares=self._shares_of,
            longest_retry=_LONGEST_RETRY,
        )
        own_writes, testimony, wake = OwnWrites(ledger), Testimony(client, around.installation), self._queue.add
        self._triggers = TriggerWatches(client, group, wake, around.trigger_memory)
        self._sources = SourceWatches(client, group, served, ledger, wake)
        self._generator = Generator(client, group, served, ledger, writer, own_writes, troubles, wake)
        self._effects = Effects(
            ledger, writer, self._generator, Mutator(served, ledger, writer, own_writes, troubles), troubles
        )
        self._handler = FiringHandler(
            rulebook=self._rulebook,
            ledger=ledger,
            served=served,
            triggers=self._triggers,
            sources=self._sources,
            generator=self._generator,
            effects=self._effects,
            evaluator=around.evaluator,
            own_writes=own_writes,
            writer=writer,
            testimony=testimony,
            troubles=troubles,
            is_left_out=around.is_left_out,
            due_again=set(),
            woken_at=self._queue.asked_at,
        )
        cleaner = Cleaner(
            client=client,
            rulebook=self._rulebook,
            ledger=ledger,
            evaluator=around.evaluator,
            writer=writer,
            troubles=troubles,
            is_left_out=around.is_left_out,
            note_run=self._note_run,
        )
        self._cleanups = WorkQueue[str]("cleanup", cleaner.handle, workers=4, shares=self._shares_of_cleanup)
        self._expiry = Expiry(client, group, served, self._rights, writer, testimony, troubles, around.is_left_out)
        self._connections = Connections(client, self._handler)
        self._sweeps: set[asyncio.Task[None]] = set()
        self._has_rules = asyncio.Event()
        self._lacks_rights: set[str] = set()

    def changed(self) -> None:
        """Policies or the served resources may have."""
        self._rules_step.wake()

    async def run(self) -> None:
        """Runs until it is cancelled."""
        tasks: list[Task] = [self._ledger.reconciler.run, self._rights_step.run, self._status_step.run]
        tasks += [self._condition.reconciler.run] if self._condition else []
        tasks += [self._expiry.reconciler.run] if self._cleans_up else []
        await self._first_pass(tasks)
        for task in (self._connections.notes.run, self._connections.queue.run):
            self._group.create_task(task())
        while True:
            await asyncio.sleep(self._around.settings.resync_interval)
            for active in self._rulebook.active.values():
                is_recurring = active.rule.phase is Phase.MUTATE_EXISTING and active.facts.on_existing
                for firing in self._ledger.firings_of(active.name) if is_recurring or active.facts.synchronize else ():
                    if is_recurring:
                        self._handler.due_again.add(firing)
                    self._queue.add(firing)

    async def rehearse(self) -> int:
        """One whole pass of a dry run. Gives how many pieces of work failed. Raises a KubeError."""
        await self._expiry.follow_rights()
        await self._follow_rules()
        await self._first_pass([])
        await self._check_rights()
        await self._expiry.pool.settle()
        queues = (self._queue, self._cleanups, self._expiry.queue)
        for firing in list(self._ledger.marks):
            self._queue.add(firing)
        for queue in queues:
            await queue.join()
        return sum(queue.failing for queue in queues)

    def samples(self) -> Iterable[Sample]:
        yield Sample("reconcile_rules", "gauge", "Rules that write, in force.", len(self._rulebook.active))
        yield Sample("reconcile_objects", "gauge", "Generated objects in the ledger.", len(self._ledger.holders))
        yield Sample("reconcile_ledger_writes", "counter", "Writes of the ledger.", self._ledger.writes)
        is_done = self._effects.first_pass_done.is_set()
        yield Sample("reconcile_caught_up", "gauge", "1 once every trigger has been looked at.", is_done)
        for part in (self._writer, self.troubles, self._queue, self._cleanups, self._expiry.queue):
            yield from part.samples()
        for step in (self._rules_step, self._rights_step, self._ledger.reconciler, self._expiry.reconciler):
            yield step.sample()

    async def _first_pass(self, tasks: list[Task]) -> None:
        for task in (self._rules_step.run, self._queue.run, self._cleanups.run, self._expiry.queue.run, *tasks):
            self._group.create_task(task())
        await self._has_rules.wait()
        with suppress(TimeoutError):
            async with asyncio.timeout(None if self._writer.is_dry else _LONGEST_FIRST_PASS):
                if self._sweeps:
                    await asyncio.wait(self._sweeps)
                await self._generator.watches.settle()
                await self._queue.join()
        self._effects.first_pass_done.set()
        self._status_step.wake()
        self._rules_step.wake()

    def _lane_of(self, firing: Firing) -> str:
        """A tenant's rules share one lane, however many they are."""
        record = self._ledger.rules.get(firing.rule)
        return record.namespace if record and record.namespace else firing.rule

    def _shares_of(self, firing: Firing) -> tuple[WorkerShare, ...]:
        record = self._ledger.rules.get(firing.rule)
        return (WorkerShare(record.namespace, _WORKERS_OF_TENANT), _ALL_TENANTS) if record and record.namespace else ()

    def _shares_of_cleanup(self, name: str) -> tuple[WorkerShare, ...]:
        record = self._ledger.rules.get(name)
        return (WorkerShare(record.namespace, 1), WorkerShare(None, 2)) if record and record.namespace else ()

    async def _follow_rules(self) -> float | None:
        rulebook, ledger = self._rulebook, self._ledger
        changed = await rulebook.refresh()
        self._triggers.follow(rulebook.active.values())
        reaches = {reach for name in ledger.rules for reach in self._generated_kinds(name)}
        for reach in reaches:
            self._generator.watches.start(reach)
        self._generator.watches.keep_only(reaches)
        self._sources.end_unused()
        for active in changed:
            if active.rule.phase is not Phase.DELETE:
                sweep = self._group.create_task(self._sweep(active))
                self._sweeps.add(sweep)
                sweep.add_done_callback(self._sweeps.discard)
            elif self._cleans_up:
                self._cleanups.add(active.name)
            else:
                active.record.last_run = 0
                ledger.reconciler.wake()
        if changed:
            self._rights_step.wake()
        if self._around.served.resources is not self._expiry.resources:
            self._expiry.reconciler.wake()
        self._has_rules.set()
        for name in await rulebook.retire():
            for firing in ledger.firings_of(name):
                self._queue.add(firing)
        # A watch that is broken may yet bring an object whose creation we sent, and never saw answered.
        is_behind = any(isinstance(watch.error, ApiUnreachable) for watch in self._generator.watches.watches.values())
        if self._effects.first_pass_done.is_set() and not is_behind:
            for name in [name for name in rulebook.retired if not ledger.firings_of(name)]:
                del rulebook.retired[name], ledger.rules[name]
                ledger.reconciler.wake()
            self.troubles.keep_only(ledger.rules.values())
        return _LOOK_AGAIN if rulebook.retired else 6 * _LOOK_AGAIN if rulebook.has_doubts else None

    def _generated_kinds(self, name: str) -> set[Reach]:
        record, active, served = self._ledger.rules[name], self._rulebook.active.get(name), self._around.served
        if not record.synchronize:
            return set()
        resources = [served.find(group, kind, version) for group, version, kind in record.kinds]
        resources += [resource for _, resource in literal_resources(active.facts.written, served)] if active else []
        return {
            Reach(each, record.namespace) for each in resources if each and (each.namespaced or not record.namespace)
        }

    async def _sweep(self, active: ActiveRule) -> None:
        """Has a new or changed rule look at each of its triggers, once the objects that it may have are known."""
        for reach in self._generated_kinds(active.name) if active.name in self._ledger.rules else ():
            await self._generator.watches.start(reach).settled.wait()
        is_vague = any(HOLE in use.api_version + use.kind for use in active.facts.written) or not active.facts.written
        active.may_adopt = active.facts.synchronize and (is_vague or self._generator.claims_something(active.record))
        active.is_swept = True
        for reach, subresource in active.watched():
            if watch := self._triggers.pool.watches.get(reach):
                await watch.settled.wait()
            wants_deletions = "DELETE" in active.operations[reach.resource, subresource]
            if wants_deletions and active.has_just_begun and active.record.since_revision:
                self._group.create_task(self._triggers.recall_deletions(active, reach))
        for firing in (*self._ledger.firings_of(active.name), *self._triggers.firings_of(active)):
            self._queue.add(firing)
        for firing in [each for each in self._triggers.departed if each.rule == active.name]:
            self._queue.add(firing)

    async def _check_rights(self) -> float:
        lacking = set()
        for name, active in list(self._rulebook.active.items()):
            if obstacle := self._rulebook.obstacle_to(active):
                self.troubles.report((name, "rights"), active.record, *obstacle)
            elif missing := await self._rights.missing(rights_for(active.rule, active.resources, self._around.served)):
                lacking.add(name)
                self.troubles.report((name, "rights"), active.record, "Forbidden", describe_missing(missing))
            else:
                self.troubles.clear((name, "rights"))
        if self._lacks_rights - lacking:
            for waiting in (self._queue, self._triggers.pool, self._sources.pool, self._generator.watches):
                waiting.retry_now()
            self._expiry.reconciler.wake()
        self._lacks_rights = lacking
        return _LOOK_AGAIN if lacking else _ALL_IS_WELL

    async def _report_troubles(self) -> None:
        if self._condition and self._effects.first_pass_done.is_set():
            self._condition.report(self.troubles.by_policy())

    async def _note_run(self, active: ActiveRule) -> None:
        policies = self._around.policies
        stored = policies.stored.get(active.record.uid) if policies else None
        if stored and "status" in stored.resource.subresources:
            when = format_timestamp(active.record.last_run)
            with suppress(KubeError):  # It is for people, and the ledger has what counts.
                await edit_status(self._around.client, stored, lambda status: {**status, "lastExecutionTime": when})
