"""From the outcome of one run of a rule to writes."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from functools import partial

from proxy.kube.errors import KubeError
from proxy.model.result import Outcome, Status
from proxy.model.writes import WantedObject
from proxy.reconcile.delete_budget import DeletesPaused
from proxy.reconcile.generation import Generator, Occasion
from proxy.reconcile.ledger import Firing, RuleRecord, WriteLedger
from proxy.reconcile.mutation import Mutator
from proxy.reconcile.objects import Locator
from proxy.reconcile.troubles import Hindrance, Troubles
from proxy.reconcile.writer import Writer
from proxy.telemetry.logs import LONGEST_TEXT


class NotYet(Exception):
    """Deletes wait for the first pass, in which an object may turn out to be wanted by another firing."""


async def attempt_all(attempts: Iterable[Callable[[], Awaitable[None]]]) -> None:
    """One that fails holds up no other. The first failure is raised at the end, or a pause, which must be kept up."""
    failure: Exception | None = None
    for attempt in attempts:
        try:
            await attempt()
        except (KubeError, NotYet) as error:
            failure = error if isinstance(error, DeletesPaused) else failure or error
    if failure:
        raise failure


def rule_error(outcome: Outcome, trigger: Locator) -> Hindrance:
    # A rule's message may quote its trigger, and those who read a policy's status may not read Secrets.
    if trigger.kind == "Secret":
        return Hindrance("RuleError", "the rule failed")
    return Hindrance("RuleError", outcome.message, outcome.cause[:LONGEST_TEXT])


class Effects:
    def __init__(
        self, ledger: WriteLedger, writer: Writer, generator: Generator, mutator: Mutator, troubles: Troubles
    ) -> None:
        self.first_pass_done = asyncio.Event()
        self._ledger = ledger
        self._writer = writer
        self._generator = generator
        self._mutator = mutator
        self._troubles = troubles

    async def carry_out(
        self, occasion: Occasion, outcome: Outcome, *, skipping: Iterable[Locator] = (), may_create: bool = True
    ) -> set[Locator]:
        """Gives the places of the wanted objects. Those in `skipping` are not made again."""
        wanted, places, done = outcome.wanted, set[Locator](), set(skipping)

        async def generate(each: WantedObject) -> None:
            goal = self._generator.goal_for(occasion, each)
            if goal.location in places:
                return
            places.add(goal.location)
            if occasion.synchronize:
                await self._generator.synchronize(occasion, goal, may_create=may_create)
            elif goal.location not in done:
                try:
                    await self._generator.make_once(occasion, goal)
                except Hindrance as hindrance:
                    if hindrance.reason != "Duplicate":
                        raise
                    self._troubles.tell(occasion.active.record, "Conflict", str(hindrance))

        if wanted:
            mark = self._ledger.marks.get(occasion.firing)
            token = self._ledger.digest(occasion.seed, mark and mark.cause, occasion.active.revision)[:12]
            attempts = [partial(generate, each) for each in wanted.objects if outcome.status is not Status.ERROR]
            attempts += [partial(self._mutator.change, occasion, each, token) for each in wanted.changes]
            await attempt_all(attempts)
        return places

    async def remove_copies_of_gone_sources(self, firing: Firing, record: RuleRecord, wanted: set[Locator]) -> None:
        async def remove(location: Locator, source: Locator) -> None:
            if await self._writer.has_gone(source):
                await self.remove(firing, record, [location])

        owned = self._ledger.marks[firing].owned
        await attempt_all(
            [
                partial(remove, place, each.source)
                for place, each in owned.items()
                if each.source and place not in wanted
            ]
        )

    async def remove(self, firing: Firing, record: RuleRecord, locations: Iterable[Locator]) -> None:
        owned, generator = self._ledger.marks[firing].owned, self._generator
        attempts = [
            partial(generator.release if owned[each].stays else generator.remove, firing, record, each)
            for each in locations
            if each in owned
        ]
        if attempts and not self.first_pass_done.is_set():
            raise NotYet
        await attempt_all(attempts)

    async def release(self, firing: Firing, record: RuleRecord, locations: Iterable[Locator]) -> None:
        await attempt_all([partial(self._generator.release, firing, record, location) for location in locations])
