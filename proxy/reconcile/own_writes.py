"""Telling our own writes from others' when a watch brings them, which may be before their reply has come."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Final, NamedTuple

from proxy.reconcile.ledger import WriteLedger
from proxy.reconcile.objects import Locator, content_of, uid_of
from proxy.reconcile.ownership import proof_of
from proxy.values.json import Json

_MOST_REMEMBERED: Final = 10_000
_LONGEST_RUN: Final = 8


class Authorship(NamedTuple):
    is_generated: bool
    is_as_we_left_it: bool
    ancestry: tuple[str, ...]


class _MutationRun(NamedTuple):
    """Ours to one object, with no one else's between them."""

    starts: tuple[str, ...]
    result: str
    ancestry: tuple[str, ...]


class OwnWrites:
    def __init__(self, ledger: WriteLedger) -> None:
        self._ledger = ledger
        self._busy: dict[Locator, asyncio.Event] = {}
        self._mutated: dict[str, _MutationRun] = {}

    @asynccontextmanager
    async def turn(self, location: Locator) -> AsyncIterator[None]:
        """One firing at a time works on an object."""
        while busy := self._busy.get(location):
            await busy.wait()
        self._busy[location] = asyncio.Event()
        try:
            yield
        finally:
            self._busy.pop(location).set()

    def content_digest(self, item: Json) -> str:
        return self._ledger.digest(content_of(item))

    def note_mutation(self, before: Json, after: Json, ancestry: tuple[str, ...]) -> None:
        start, last = self.content_digest(before), self._mutated.pop(uid_of(after), None)
        starts = (*last.starts[-_LONGEST_RUN:], start) if last and last.result == start else (start,)
        self._mutated[uid_of(after)] = _MutationRun(starts, self.content_digest(after), ancestry)
        if len(self._mutated) > _MOST_REMEMBERED:
            del self._mutated[next(iter(self._mutated))]

    async def authorship_of(self, item: Json, *, since: str | None = None) -> Authorship:
        """`since` is the digest that the caller last saw, or is empty. With None, no change counts as ours."""
        location = Locator.of(item)
        async with self.turn(location):
            proof, holder = proof_of(self._ledger, item), self._ledger.holders.get(location)
            owned = self._ledger.marks[holder].owned[location] if holder else None
            if owned and owned.uid != uid_of(item):
                owned = None
            is_generated, ancestry, run = (
                bool(proof or owned),
                proof.ancestry if proof else (),
                self._mutated.get(uid_of(item)),
            )
            if since is None or not (run or owned):
                return Authorship(is_generated, False, ancestry)
            digest = self.content_digest(item)
            # Someone's change that came just before ours must not pass for a part of it.
            if run and run.result == digest and since in ("", *run.starts):
                return Authorship(is_generated, True, (*ancestry, *run.ancestry))
            return Authorship(is_generated, bool(owned and owned.content == digest), ancestry)
