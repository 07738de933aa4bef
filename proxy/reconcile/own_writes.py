"""Telling our own writes from others' when a watch brings them, which may be before their reply has come."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Final, NamedTuple

from proxy.reconcile.ledger import Ledger
from proxy.reconcile.objects import Location, content_of, uid_of
from proxy.reconcile.ownership import proof_of
from proxy.values.json import Json

_MOST_REMEMBERED: Final = 10_000


class Provenance(NamedTuple):
    is_generated: bool
    is_as_we_left_it: bool
    ancestry: tuple[str, ...]


class OwnWrites:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._busy: dict[Location, asyncio.Event] = {}
        self._mutated: dict[str, tuple[str, tuple[str, ...]]] = {}

    @asynccontextmanager
    async def turn(self, location: Location) -> AsyncIterator[None]:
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

    def note_mutation(self, stored: Json, ancestry: tuple[str, ...]) -> None:
        self._mutated.pop(uid_of(stored), None)
        self._mutated[uid_of(stored)] = self.content_digest(stored), ancestry
        if len(self._mutated) > _MOST_REMEMBERED:
            del self._mutated[next(iter(self._mutated))]

    async def provenance_of(self, item: Json) -> Provenance:
        location = Location.of(item)
        async with self.turn(location):
            proof, holder = proof_of(self._ledger, item), self._ledger.holders.get(location)
            owned = self._ledger.marks[holder].owned[location] if holder else None
            ancestry = proof.ancestry if proof else ()
            if owned and owned.uid != uid_of(item):
                owned = None
            is_generated = bool(proof or owned)
            digest, chain = self._mutated.get(uid_of(item), ("", ()))
            if digest and digest == self.content_digest(item):
                return Provenance(is_generated, True, (*ancestry, *chain))
            return Provenance(is_generated, bool(owned and owned.content == self.content_digest(item)), ancestry)
