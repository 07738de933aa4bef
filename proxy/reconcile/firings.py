"""One rule and one trigger: running the rule for what has happened, and what follows from its answer.

It is level-triggered. A watch only wakes a firing, which compares the trigger with its mark in the ledger.
"""

from collections.abc import Callable
from dataclasses import dataclass
from math import inf
from time import time
from typing import Final

from proxy.kube.discovery import Resource
from proxy.kube.errors import ApiError
from proxy.model.lookup import ApiCall, GlobalRead, Lookup, ServiceCall
from proxy.model.request import Request
from proxy.model.result import Outcome, Status
from proxy.model.rule import Phase
from proxy.model.writes import NOTHING_WANTED
from proxy.reconcile.causes import Cause, Situation, causes_of
from proxy.reconcile.delete_budget import DeletesPaused
from proxy.reconcile.effects import Effects, NotYet, rule_error
from proxy.reconcile.evaluation import Outdated, RuleEvaluator, is_read_of_source, request_for
from proxy.reconcile.generation import Generator, Occasion
from proxy.reconcile.ledger import TENANT_SHARE, Firing, WriteLedger
from proxy.reconcile.objects import Locator, uid_of
from proxy.reconcile.own_writes import OwnWrites
from proxy.reconcile.rulebook import ActiveRule, Rulebook
from proxy.reconcile.served import ServedKinds
from proxy.reconcile.sources import SourceWatches
from proxy.reconcile.testimony import Testimony
from proxy.reconcile.triggers import Trigger, TriggerWatches, digest_of_part
from proxy.reconcile.troubles import Hindrance, Troubles
from proxy.reconcile.writer import Writer
from proxy.values.json import Json

_SOON: Final = 0.25
_LOOK_AGAIN: Final = 30.0


def _is_the_answer(outcome: Outcome, phase: Phase) -> bool:
    """False if its conditions do not hold, or it has nothing to change. With no source yet, a rule still applies."""
    if outcome.status is not Status.SKIP or outcome.wanted is None:
        return True
    return phase is Phase.GENERATE and outcome.wanted is not NOTHING_WANTED


@dataclass(eq=False, kw_only=True)
class FiringHandler:
    rulebook: Rulebook
    ledger: WriteLedger
    served: ServedKinds
    triggers: TriggerWatches
    sources: SourceWatches
    generator: Generator
    effects: Effects
    evaluator: RuleEvaluator
    own_writes: OwnWrites
    writer: Writer
    testimony: Testimony
    troubles: Troubles
    is_left_out: Callable[[Request], bool]
    due_again: set[Firing]
    """Those whose mutation is to run again for the passing of time alone."""
    woken_at: Callable[[Firing], float]

    async def handle(self, firing: Firing) -> float | None:
        record = self.ledger.rules.get(firing.rule)
        try:
            again = await self._handle(firing)
        except Outdated:
            return None
        except NotYet:
            return _SOON
        except DeletesPaused as pause:
            if record:
                self.troubles.report(firing, record, pause.reason, str(pause))
            return pause.again
        except Hindrance as hindrance:
            if record:
                about = "" if hindrance.reason == "Forbidden" else f"for {firing.trigger}: "
                self.troubles.report(firing, record, hindrance.reason, f"{about}{hindrance}")
            raise
        self.troubles.clear(firing)
        return again

    async def _handle(self, firing: Firing) -> float | None:
        active = self.rulebook.active.get(firing.rule)
        if active is None:
            await self._rule_has_gone(firing)
            return None
        if not active.is_swept:
            return None
        self._note_destination(active, firing)
        if watched := self.triggers.watch_for(active, firing):
            resource, watch = watched
            if not watch.is_listed:
                return None
            trigger = watch.held(firing.trigger)
            if trigger and trigger.text is None and trigger.uid == firing.uid:
                live = await self.writer.read(resource, firing.trigger)
                trigger = Trigger.of(live) if live else None
        elif firing in self.ledger.marks and (served := self.served.at(firing.trigger)):
            live = await self.writer.read(served, firing.trigger)
            resource, trigger = served, Trigger.of(live) if live else None
        else:
            return None
        if trigger is None or trigger.uid != firing.uid or trigger.is_terminating:
            return await self._trigger_has_gone(active, firing, resource)
        if not trigger.text:
            raise Hindrance("Invalid", "it is nested too deeply")
        before = self.triggers.before.pop(firing, None)
        try:
            await self._trigger_is_there(active, firing, resource, trigger, before)
        except BaseException:
            if before:
                self.triggers.before[firing] = before
            raise
        return None

    def _note_destination(self, active: ActiveRule, firing: Firing) -> None:
        """What a classic rule made under another name, or from another source, stays whatever happens next."""
        mark, destination = self.ledger.marks.get(firing), active.facts.destination
        if mark and mark.owned and destination and mark.destination not in ("", destination):
            for location, owned in [*mark.owned.items()]:
                self.ledger.own(firing, location, owned._replace(wanted="", stays=True))
            mark.destination = destination

    def _forget(self, firing: Firing) -> None:
        self.ledger.forget(firing)
        self.triggers.forget(firing)
        self.sources.forget(firing)
        self.generator.stop_waiting(firing)
        self.due_again.discard(firing)
        self.troubles.clear((firing, "requester"))

    async def _rule_has_gone(self, firing: Firing) -> None:
        self.generator.stop_waiting(firing)
        if firing in self.ledger.marks:
            if firing.rule not in self.rulebook.retired:
                return
            if self.rulebook.retired[firing.rule]:
                await self.effects.remove(firing, self.ledger.rules[firing.rule], [*self.ledger.marks[firing].owned])
        self._forget(firing)

    async def _trigger_has_gone(self, active: ActiveRule, firing: Firing, resource: Resource) -> float | None:
        self.generator.stop_waiting(firing)
        last = self.triggers.departed.get(firing)
        if last and "DELETE" in active.operations.get((resource, firing.subresource), ()):
            if last.text:
                await self._fire_for_deletion(active, firing, resource, last)
            else:
                self.troubles.tell(active.record, "NoRoom", f"{firing.trigger} was deleted, and was not in memory")
        self.triggers.forget(firing)
        mark = self.ledger.marks.get(firing)
        if mark and mark.owned and active.record.synchronize and active.record.follows_trigger:
            if not await self.writer.has_gone(firing.trigger, firing.uid, known_since=mark.at or time()):
                # Its kind went, and may come back from a backup, whose triggers then take the objects over.
                for location in [*mark.owned]:
                    self.generator.hand_over(firing, location)
                if mark.owned:
                    return _LOOK_AGAIN
            await self.effects.remove(firing, active.record, [*mark.owned])
        self._forget(firing)
        return None

    async def _fire_for_deletion(self, active: ActiveRule, firing: Firing, resource: Resource, last: Trigger) -> None:
        requester, value = None, last.value
        request = request_for("DELETE", resource.plural, None, value)
        if self.is_left_out(request) or not active.facts.on_requests:
            return
        if active.facts.needs_requester:
            if (requester := await self.testimony.deleter_of(value)) is None:
                self.troubles.tell(active.record, "NoRequester", f"who deleted {firing.trigger} is not known")
                return
            request = request_for("DELETE", resource.plural, None, value, requester=requester)
        authorship = await self.own_writes.authorship_of(value)
        if not (self._lineage(active) in authorship.ancestry or self.is_left_out(request)):
            await self.fire_once(active, firing._replace(subresource="DELETE"), request, value, authorship.ancestry)

    async def fire_once(
        self, active: ActiveRule, firing: Firing, request: Request, trigger: Json, ancestry: tuple[str, ...] = ()
    ) -> None:
        """For a request that leaves nothing stored which the rule's objects could follow."""
        seed = self.ledger.digest("seed", firing.encode())
        request.resume(seed, time())
        outcome = await self._run(active, firing, request, live=True, follows_sources=False)
        if outcome is None:
            return
        try:
            occasion = Occasion(active, firing, trigger, (*ancestry, self._lineage(active)), seed, synchronize=False)
            await self.effects.carry_out(occasion, outcome)
        except Hindrance as hindrance:
            if hindrance.reason == "Forbidden":
                raise
            self.troubles.tell_for(active.record, firing.trigger, hindrance)
        finally:
            self.ledger.forget(firing)
        if outcome.status is Status.ERROR:
            # It is not tried again, since no edit of the trigger could ever end the attempts.
            self.troubles.tell_for(active.record, firing.trigger, rule_error(outcome, firing.trigger))

    async def _trigger_is_there(
        self, active: ActiveRule, firing: Firing, resource: Resource, trigger: Trigger, before: Trigger | None
    ) -> None:
        value, mark = trigger.value, self.ledger.mark(firing)
        if before and before.text is None and active.facts.needs_old_object:
            self.troubles.tell(active.record, "NoRoom", f"the old version of {firing.trigger} was not in memory")
        seen = digest_of_part(self.ledger, value, firing.subresource)
        old = before.value if before and before.text else None
        if old and digest_of_part(self.ledger, old, firing.subresource) == seen:
            old = None
        is_settled = (mark.seen, mark.revision) == (seen, active.revision) and firing not in self.due_again
        if is_settled and not (mark.lacks_source or (active.facts.synchronize and mark.operation)):
            return
        if self.is_left_out(request_for("CREATE", resource.plural, value)):
            return
        if not (self.ledger.is_kept(firing) or self.ledger.has_room_for(active.record.namespace)):
            raise Hindrance("NotAllowed", f"one namespace's policies may have {TENANT_SHARE} triggers and objects")
        authorship = await self.own_writes.authorship_of(value, since=None if firing.subresource else mark.seen)
        situation = Situation(active, firing, resource, trigger, value, old, mark, seen, authorship)
        possible = causes_of(situation, self._lineage(active), is_due_again=firing in self.due_again)
        causes = await self._with_requester(situation, possible)
        was = (mark.seen, mark.revision, mark.operation, mark.at, mark.cause, mark.lacks_source)
        is_notable = False
        if causes:
            is_notable = await self._respond(situation, causes)
        elif active.may_adopt and not mark.seen and not active.facts.needs_requester:
            await self._adopt(situation)
        mark.seen, mark.revision = seen, active.revision
        self.due_again.discard(firing)
        # A mark that a restart would work out again in just the same way need not be stored.
        is_notable = is_notable or authorship.is_as_we_left_it or bool(mark.operation) or self.ledger.is_kept(firing)
        if is_notable and was != (mark.seen, mark.revision, mark.operation, mark.at, mark.cause, mark.lacks_source):
            self.ledger.keep(firing)

    async def _with_requester(self, situation: Situation, causes: list[Cause]) -> list[Cause]:
        """Only a CREATE has a known requester, and only if its stamp is ours."""
        active, firing, mark = situation.active, situation.firing, situation.mark
        if not active.facts.needs_requester:
            return causes
        causes = [each for each in causes if each.operation == "CREATE"]
        if causes and mark.requester is None:
            mark.requester = await self.testimony.creator_of(situation.value, situation.resource)
        if causes and mark.requester is None:
            message = f"{firing.trigger} has no valid stamp of who created it, so nothing is done for it"
            self.troubles.report((firing, "requester"), active.record, "NoRequester", message)
            return []
        return causes

    async def _respond(self, situation: Situation, causes: list[Cause]) -> bool:
        """Whether the answer could be another after a restart, when the trigger's history is no longer known."""
        active, firing, mark = situation.active, situation.firing, situation.mark
        self.sources.forget(firing)
        is_notable = not {"CREATE", "UPDATE"} <= situation.operations or active.facts.needs_old_object
        for cause in causes:
            request, seed = self._request(situation, cause)
            if self.is_left_out(request):
                return is_notable
            live = bool(situation.is_new or situation.before or mark.seen or mark.owned)
            outcome = await self._run(active, firing, request, live=live, follows_sources=True)
            is_notable = is_notable or outcome is not None
            if outcome and _is_the_answer(outcome, active.rule.phase):
                if outcome.wanted or outcome.status is Status.ERROR:
                    await self._apply(situation, cause, seed, outcome)
                return True
        await self._no_longer_applies(situation)
        return is_notable

    async def _apply(self, situation: Situation, cause: Cause, seed: str, outcome: Outcome) -> None:
        active, firing, mark = situation.active, situation.firing, situation.mark
        wanted, synchronize = outcome.wanted, active.facts.synchronize
        is_descendant = self._lineage(active) in situation.authorship.ancestry
        if is_descendant and (cause.is_write or active.rule.phase is Phase.GENERATE):
            if wanted and (wanted.objects or wanted.changes) and active.rule.phase is Phase.GENERATE:
                message = f"{firing.trigger} comes from this rule and matches it, so it is not run again for it"
                self.troubles.tell(active.record, "Loop", message)
            elif wanted and wanted.changes and not active.facts.skips_own_writes:
                self.troubles.tell(active.record, "Loop", f"its change to {firing.trigger} would set it off again")
            return
        mark.destination = active.facts.destination or mark.destination
        if cause.fires:
            mark.cause = situation.seen
        if synchronize and outcome.status is not Status.ERROR:
            mark.operation, mark.at = cause.operation, mark.at or cause.at
        occasion = self._occasion(situation, seed)
        self.generator.stop_waiting(firing)
        made_before = [*mark.owned]
        is_rest = not cause.fires or (firing in self.troubles and not mark.seen)
        places = await self.effects.carry_out(occasion, outcome, skipping=made_before if is_rest else ())
        if synchronize and wanted and (wanted.missing or outcome.status is not Status.ERROR):
            await self.effects.remove_copies_of_gone_sources(firing, active.record, places)
        if outcome.status is Status.ERROR:
            raise rule_error(outcome, firing.trigger)
        mark.operation, mark.at = cause.operation, mark.at if synchronize else cause.at
        mark.lacks_source = bool(wanted and wanted.missing) and active.rule.phase is Phase.GENERATE and not synchronize
        await self._drop_unwanted(situation, [location for location in mark.owned if location not in places])
        if not (synchronize or mark.lacks_source):
            self.sources.forget(firing)

    async def _drop_unwanted(self, situation: Situation, unwanted: list[Locator]) -> None:
        """For objects that a rule which still applies has stopped naming."""
        active, firing, mark = situation.active, situation.firing, situation.mark
        is_edited = mark.revision not in ("", active.revision)
        if not active.facts.synchronize:
            for location in unwanted:
                self.ledger.disown(location)
        elif active.is_classic:
            await self.effects.release(firing, active.record, [each for each in unwanted if mark.owned[each].stays])
        elif unwanted and (is_edited or mark.seen != situation.seen):
            await self._confirm(situation)
            await self.effects.remove(firing, active.record, unwanted)

    async def _no_longer_applies(self, situation: Situation) -> None:
        active, firing, mark = situation.active, situation.firing, situation.mark
        # Data that a rule looks up may be changed by the rule's own objects, so only an edit makes them unwanted.
        is_edited = mark.seen != situation.seen or (mark.revision != active.revision and not active.is_classic)
        if active.facts.synchronize and not is_edited:
            await self.effects.remove_copies_of_gone_sources(firing, active.record, set())
            return
        self.generator.stop_waiting(firing)
        if active.facts.synchronize and mark.owned:
            await self._confirm(situation)
            await self.effects.remove(firing, active.record, [*mark.owned])
        mark.operation, mark.at, mark.lacks_source = "", 0, False
        self.sources.forget(firing)

    async def _confirm(self, situation: Situation) -> None:
        """A watch may be behind, and nothing is deleted on its word alone."""
        live = await self.writer.read(situation.resource, situation.firing.trigger)
        if uid_of(live) != situation.firing.uid or (
            digest_of_part(self.ledger, live, situation.firing.subresource) != situation.seen
        ):
            raise ApiError(409)

    async def _adopt(self, situation: Situation) -> None:
        """The trigger is older than the rule. The rule applies to it only if it already has an object of the rule's."""
        cause = Cause(
            "CREATE" if "CREATE" in situation.operations else "UPDATE", situation.trigger.created, fires=False
        )
        request, seed = self._request(situation, cause)
        outcome = await self._run(situation.active, situation.firing, request, live=False, follows_sources=False)
        if outcome is not None and outcome.status is not Status.PASS:
            if outcome.status is Status.ERROR:
                raise rule_error(outcome, situation.firing.trigger)
        elif outcome is not None:
            await self.effects.carry_out(self._occasion(situation, seed), outcome, may_create=False)
        if situation.mark.owned:
            await self._respond(situation, [cause])

    def _occasion(self, situation: Situation, seed: str) -> Occasion:
        active, firing = situation.active, situation.firing
        ancestry = (*situation.authorship.ancestry, self._lineage(active))
        return Occasion(
            active, firing, situation.value, ancestry, seed, active.facts.synchronize, firing in self.troubles
        )

    def _lineage(self, active: ActiveRule) -> str:
        return self.ledger.digest("rule", active.name)[:8]

    def _request(self, situation: Situation, cause: Cause) -> tuple[Request, str]:
        """Its random numbers and its time follow from stored state, so a rule that runs again gives the same."""
        active, firing, mark = situation.active, situation.firing, situation.mark
        old = (situation.before or situation.value) if cause.operation == "UPDATE" else None
        request = request_for(
            cause.operation,
            situation.resource.plural,
            situation.value,
            old,
            subresource=firing.subresource,
            requester=mark.requester,
        )
        is_recurring = active.rule.phase is Phase.MUTATE_EXISTING or "CREATE" not in situation.operations
        version = (
            (situation.seen if cause.fires else mark.cause) if is_recurring and not active.facts.synchronize else ""
        )
        seed = self.ledger.digest("seed", firing.encode(), version)
        request.resume(seed, (mark.at if active.facts.synchronize else 0) or cause.at)
        return request, seed

    async def _run(
        self, active: ActiveRule, firing: Firing, request: Request, *, live: bool, follows_sources: bool
    ) -> Outcome | None:
        is_followed = follows_sources and active.rule.phase is Phase.GENERATE

        def note(lookup: Lookup) -> None:
            # A classic rule's own lookups have names, and the rest of its reads are of its sources and targets.
            is_data = bool(active.rule.facts.lookup_names) or not active.is_classic
            if is_data and isinstance(lookup, ApiCall | ServiceCall | GlobalRead):
                active.record.hides_names = True
            if is_followed and type(lookup) is ApiCall and is_read_of_source(lookup):
                self.sources.note(firing, lookup.path)

        def fresh_since() -> float:
            return max(self.woken_at(firing), self.sources.changed_at) if is_followed else inf

        return await self.evaluator.run(active.rule, request, live=live, on_lookup=note, fresh_since=fresh_since)
