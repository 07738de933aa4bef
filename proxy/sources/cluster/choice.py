"""Which version of each policy object runs. Replicas that see the same cluster make the same choice."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Final, NamedTuple

import orjson

from proxy.documents.fields import Fault, Problem
from proxy.documents.files import Document
from proxy.kube.client import KubeClient
from proxy.kube.discovery import Resource
from proxy.kube.errors import ApiError, KubeError
from proxy.kube.pacing import Pacer
from proxy.policy.kind_registry import PolicyKind
from proxy.policy.load import BadEdit
from proxy.policy.meaning import meaning_of
from proxy.sources.cluster.admission import PolicyCheck
from proxy.sources.cluster.last_good import Record
from proxy.sources.cluster.policy_object import (
    LONGEST_MESSAGE,
    Bodies,
    PolicyObject,
    PolicyVersion,
    as_document,
    digest_of,
    encode,
)
from proxy.sources.cluster.quota import PolicyQuota
from proxy.sources.cluster.watch import Held, path_of
from proxy.sources.store import PolicyStore
from proxy.values.json import Json, map_at

_WEIGHT_A_ROUND: Final = 4 << 20
"""Of namespaced policies to compile before what is done comes into force, and newer changes get their turn."""
_MOST_PROBLEMS: Final = 20
_UNREAD: Final = Problem(Fault.INVALID, (), "it changed while it was read, and is read again")


class Running(NamedTuple):
    version: PolicyVersion
    document: Document
    is_good: bool
    as_stored: Json
    """The value that `version` is of. `document` may lack defaults of the cluster's CRD that we do not know."""


class StoredPolicy(NamedTuple):
    """One object of the cluster, and what became of it."""

    kind: PolicyKind
    resource: Resource
    item: PolicyObject
    running: Running | None = None
    """The version in force: the object's own, the last good one before it, or none."""
    problems: Sequence[Problem] = ()

    @property
    def is_fallback(self) -> bool:
        return self.running is not None and self.running.version.digest != self.item.version.digest

    @property
    def is_tenants(self) -> bool:
        return self.kind.namespaced and not self.kind.is_exception


class Choice(NamedTuple):
    stored: dict[str, StoredPolicy]
    is_complete: bool
    """False if some objects were left as they were, for the next round."""


class _Postponed(Exception):
    pass


class Chooser:
    """Every replica falls back on the last good version that it has seen or can read. Where none `writes` them, one
    that starts later has neither, and runs a bad edit as a BadEdit."""

    def __init__(
        self, client: KubeClient, store: PolicyStore, check: PolicyCheck, bodies: Bodies, *, writes: bool
    ) -> None:
        self._client = client
        self._store = store
        self._check = check
        self._bodies = bodies
        self._writes = writes
        self._problems: dict[bytes, Sequence[Problem]] = {}
        """By digest, for each version that has been compiled and may yet be wanted."""
        self._quota = check.quota
        self._largest_pool = check.quota.pool
        self._allowance = 0.0

    async def choose(
        self, held: Mapping[PolicyKind, Held], records: Mapping[str, Record], before: Mapping[str, StoredPolicy] | None
    ) -> Choice | None:
        """`before` is None for the first load, which is done in one round. None if that must be tried again."""
        self._allowance = float("inf") if before is None else _WEIGHT_A_ROUND
        trusted: list[StoredPolicy] = []
        tenants: list[StoredPolicy] = []
        misplaced: list[StoredPolicy] = []
        for kind, (resource, items) in held.items():
            for item in items:
                if problem := self._check.placement.problem(item.kind, item.namespace):
                    misplaced.append(StoredPolicy(kind, resource, item, None, (problem,)))
                else:
                    entry = StoredPolicy(kind, resource, item)
                    (tenants if entry.is_tenants else trusted).append(entry)

        # Together they must leave the budget's reserve to reviews.
        budget = self._store.account.budget
        left = max(budget.common - sum(entry.item.version.weight for entry in trusted), budget.total // 8)
        quota = self._quota = PolicyQuota(self._quota.limit, min(self._largest_pool, left))

        def asks(entry: StoredPolicy) -> int:
            item, record = entry.item, records.get(entry.item.uid)
            if quota.used(item.namespace) + item.version.weight <= quota.limit:
                return item.version.weight
            return record.version.weight if record else 0

        stored, is_complete, pacer = {}, True, Pacer()
        for entries in (trusted, quota.in_fair_order(tenants, lambda entry: entry.item, asks)):
            for entry in entries:
                uid = entry.item.uid
                previous = before.get(uid) if before else None
                try:
                    chosen = await self._decide(entry, records.get(uid), previous)
                except _Postponed:
                    is_complete = False
                    if before is None and not entry.is_tenants:
                        return None
                    if before is not None and previous is None:
                        continue
                    # A tenant that keeps editing must not keep a new replica unready, so a stand-in runs meanwhile.
                    chosen = previous or entry._replace(problems=(_UNREAD,))
                stored[uid] = chosen
                if chosen.running and entry.is_tenants:
                    quota.take(entry.item.namespace, chosen.running.version.weight)
                await pacer.pause()
        self._forget_all_but(stored, records, [*trusted, *tenants])
        self._check.shared_out(
            quota, {uid: each.running.version.weight for uid, each in stored.items() if each.running}
        )
        return Choice(stored | {each.item.uid: each for each in misplaced}, is_complete)

    async def _decide(self, entry: StoredPolicy, record: Record | None, previous: StoredPolicy | None) -> StoredPolicy:
        item, in_force = entry.item, previous.running if previous else None
        path = partial(path_of, entry.resource, item.namespace, item.name)
        past_limit = self._no_room(entry, item.version)
        problems = (past_limit,) if past_limit else self._problems.get(item.version.digest)
        own = None
        if problems is None:
            own = await self._load(entry, item.version, in_force, path)
            problems = self._problems[item.version.digest]
        # To keep an exception that was edited would excuse too much.
        if problems and not entry.kind.is_exception:
            for version in self._fallbacks(item, record, in_force):
                if not self._no_room(entry, version) and not self._problems.get(version.digest):
                    kept = await self._load(entry, version, in_force, partial(_record_path, record), "data")
                    if kept.is_good:
                        return entry._replace(running=kept, problems=problems)
        if past_limit:
            return entry._replace(problems=problems)
        own = own or await self._load(entry, item.version, in_force, path)
        if self._is_bad_edit(item, problems) and not isinstance(own.document, BadEdit):
            own = own._replace(document=BadEdit(own.document.value, own.document.source))
        return entry._replace(running=own, problems=problems)

    def _is_bad_edit(self, item: PolicyObject, problems: Sequence[Problem]) -> bool:
        """What we merely do not support is no mistake, and leaves the policy's other rules running."""
        return not self._writes and item.generation != 1 and any(each.fault is Fault.INVALID for each in problems)

    def _no_room(self, entry: StoredPolicy, version: PolicyVersion) -> Problem | None:
        return self._quota.problem(entry.item.namespace, version.weight) if entry.is_tenants else None

    def _fallbacks(self, item: PolicyObject, record: Record | None, in_force: Running | None) -> list[PolicyVersion]:
        """The newest first, down to the stored one."""
        seen = [version for version in item.earlier if self._bodies.get(version)]
        seen += [in_force.version] if in_force else []
        newer = [version for version in seen if not record or version.revision > record.version.revision]
        newer.sort(key=lambda version: version.revision, reverse=True)
        return [each for each in (*newer, *([record.version] if record else ())) if each.digest != item.version.digest]

    async def _load(
        self,
        entry: StoredPolicy,
        version: PolicyVersion,
        in_force: Running | None,
        path: Callable[[], str],
        *field: str,
    ) -> Running:
        """`path` and `field` say where the API server has that version, should it no longer be at hand."""
        if in_force and in_force.version.digest == version.digest:
            return in_force._replace(version=version)
        if entry.is_tenants:
            if self._allowance <= 0:
                raise _Postponed
            self._allowance -= version.weight
        document = as_document(orjson.loads(self._bodies.get(version) or await self._read(version, path(), field)))
        try:
            prepared = await self._check.defaults.prepare(document, self._store.prepare)
        except KubeError:
            raise _Postponed from None
        problems = self._problems[version.digest] = _brief(prepared.problems)
        return Running(version, prepared.document, not problems, document.value)

    async def _read(self, version: PolicyVersion, path: str, field: Sequence[str]) -> bytes:
        try:
            body = encode(meaning_of(map_at(await self._client.request("GET", path), *field))) if path else b""
        except KubeError as error:
            is_first_load = self._allowance == float("inf")
            if is_first_load and not (isinstance(error, ApiError) and error.status == 404):
                raise
            raise _Postponed from None
        if digest_of(body) != version.digest:
            raise _Postponed  # A watch is about to bring the change.
        return body

    def _forget_all_but(
        self, stored: Mapping[str, StoredPolicy], records: Mapping[str, Record], entries: Sequence[StoredPolicy]
    ) -> None:
        wanted = {version.digest for each in entries for version in (each.item.version, *each.item.earlier)}
        wanted.update(record.version.digest for record in records.values())
        wanted.update(each.running.version.digest for each in stored.values() if each.running)
        self._problems = {digest: problems for digest, problems in self._problems.items() if digest in wanted}


def _record_path(record: Record | None) -> str:
    return record.place.path if record else ""


def _brief(problems: Sequence[Problem]) -> Sequence[Problem]:
    """As many as a status has room for. A problem may quote any amount of its policy."""
    kept, room = [], LONGEST_MESSAGE
    for problem in problems[:_MOST_PROBLEMS]:
        if room > 0:
            path = tuple(step[:253] if isinstance(step, str) else step for step in problem.path[:32])
            kept.append(problem._replace(path=path, message=problem.message[:room], rule=problem.rule[:253]))
            room -= len(str(kept[-1]))
    return tuple(kept)
