"""Rules that delete on a schedule."""

from collections.abc import Awaitable, Callable
from contextlib import aclosing
from dataclasses import dataclass
from functools import partial
from time import time
from typing import Final

from proxy.kube.client import KubeClient
from proxy.kube.discovery import Resource
from proxy.kube.errors import ApiError, KubeError
from proxy.kube.pacing import paced
from proxy.kube.stored_objects import stored_pages
from proxy.model.request import Request
from proxy.model.result import Status
from proxy.reconcile.delete_budget import DeletesPaused
from proxy.reconcile.effects import attempt_all, rule_error
from proxy.reconcile.evaluation import Outdated, RuleEvaluator, request_for
from proxy.reconcile.ledger import WriteLedger
from proxy.reconcile.objects import Locator, is_terminating, uid_of
from proxy.reconcile.rulebook import ActiveRule, Rulebook
from proxy.reconcile.troubles import Hindrance, Troubles
from proxy.reconcile.writer import Author, Writer
from proxy.values.json import Json
from proxy.values.kubernetes.schedule import parse_schedule

_LONGEST_WAIT: Final = 3600.0
_ATTEMPTS: Final = 3


@dataclass(eq=False, kw_only=True)
class Cleaner:
    client: KubeClient
    rulebook: Rulebook
    ledger: WriteLedger
    evaluator: RuleEvaluator
    writer: Writer
    troubles: Troubles
    is_left_out: Callable[[Request], bool]
    note_run: Callable[[ActiveRule], Awaitable[None]]

    async def handle(self, name: str) -> float | None:
        """Runs that were missed become one. A dry run shows what the next would delete."""
        active = self.rulebook.active.get(name)
        if active is None or not active.facts.schedule:
            return None
        record, schedule, began = active.record, parse_schedule(active.facts.schedule), time()
        if began < (due := schedule.next_after(record.last_run)) and not self.writer.is_dry:
            return min(due - began, _LONGEST_WAIT)
        try:
            await attempt_all([partial(self._sweep, active, resource) for resource in sorted(active.resources)])
            self.troubles.clear(name)
        except Outdated:
            return None
        except DeletesPaused as pause:
            self.troubles.report(name, record, pause.reason, str(pause))
            return pause.again
        except Hindrance as hindrance:
            self.troubles.report(name, record, hindrance.reason, str(hindrance), hindrance.detail)
        if self.writer.is_dry:
            return None
        record.last_run = began
        self.ledger.reconciler.wake()
        await self.note_run(active)
        return 0

    async def _sweep(self, active: ActiveRule, resource: Resource) -> None:
        failure: KubeError | None = None
        try:
            async with aclosing(stored_pages(self.client, resource, active.record.namespace)) as pages:
                async for page in pages:
                    async for item in paced(page):
                        try:
                            await self._consider(active, resource, item)
                        except DeletesPaused:
                            raise
                        except KubeError as error:
                            failure = failure or error
        except ApiError as error:
            if error.status not in (403, 404):  # The check of rights names what is missing.
                raise
        if failure:
            raise failure

    async def _consider(self, active: ActiveRule, resource: Resource, item: Json) -> None:
        if not await self._is_unwanted(active, resource, item, live=False):
            return
        # A cleanup's victim is no computed name, so it is always shown.
        author, location = Author.of(active.record)._replace(hides_names=False), Locator.of(item)
        self.writer.check(author, location)
        self.writer.check_budget(author)
        for _ in range(_ATTEMPTS):
            live = await self.writer.read(resource, location)
            if uid_of(live) != uid_of(item) or not await self._is_unwanted(active, resource, live, live=True):
                return
            try:
                await self.writer.delete(author, live, active.facts.propagation)
            except ApiError as error:
                if error.status != 409:
                    raise
            else:
                self.troubles.tell_done(active.record, active.rule.phase, live)
                return

    async def _is_unwanted(self, active: ActiveRule, resource: Resource, item: Json, *, live: bool) -> bool:
        request = request_for("CREATE", resource.plural, item)
        if is_terminating(item) or self.is_left_out(request):
            return False
        outcome = await self.evaluator.run(active.rule, request, live=live)
        if outcome and outcome.status is Status.ERROR:
            location = Locator.of(item)
            error = rule_error(outcome, location)
            raise Hindrance(error.reason, f"for {location}: {error}", error.detail)
        return bool(outcome and outcome.wanted and outcome.wanted.deletes)
