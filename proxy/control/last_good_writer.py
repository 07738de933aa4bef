"""Stores each policy's last good version, and drops it with its policy."""

import asyncio
from time import monotonic
from typing import Final, NamedTuple

from proxy.control.own_objects import ownership, remove
from proxy.kube.client import KubeClient
from proxy.kube.errors import ApiError, KubeError
from proxy.kube.paths import encode_path
from proxy.kube.reconciler import Reconciler
from proxy.model.lookup import ApiPath
from proxy.policy.kind_registry import POLICY_KINDS
from proxy.sources.cluster.choice import Running, StoredPolicy
from proxy.sources.cluster.last_good import LABEL, LastGoodVersions, Record, record_place
from proxy.sources.cluster.source import ClusterPolicies
from proxy.values.json import Json, text_at

_WRITES_A_STEP: Final = 50
"""After these the policies are looked at anew, so that one namespace's many do not keep another's waiting."""
_WATCH_LAG: Final = 5.0
_PLURALS: Final = {(kind.group, kind.kind): kind.plural for kind in POLICY_KINDS}


class _Written(NamedTuple):
    digest: bytes
    at: float


class LastGoodWriter:
    """The leader stores every good version. Any replica stores one that a bad edit has replaced, as it may be the
    only one that saw it."""

    def __init__(self, client: KubeClient, policies: ClusterPolicies, records: LastGoodVersions) -> None:
        self.reconciler = Reconciler("last-good", self._write_all)
        self._client = client
        self._policies = policies
        self._records = records
        self._leading = False
        self._written: dict[str, _Written] = {}
        self._failed: set[str] = set()

    async def lead(self) -> None:
        self._leading = True
        self.reconciler.wake()
        try:
            await asyncio.Future()
        finally:
            self._leading = False

    def about_to_store(self) -> set[str]:
        """The uids of policies whose version in force would not outlast the replicas yet, but soon will."""
        owed = self._owed(self._records.newest()) if self._records.synced else {}
        return owed.keys() - self._failed

    def _owed(self, newest: dict[str, Record]) -> dict[str, Running]:
        return {
            uid: stored.running
            for uid, stored in self._policies.stored.items()
            if stored.running and _is_owed(stored, stored.running, newest.get(uid))
            if self._leading or stored.is_fallback
        }

    async def _write_all(self) -> float | None:
        if self._records.error and not self._records.synced and self._leading and self._policies.stored:
            raise self._records.error
        if not (self._records.synced and self._policies.loaded):
            return None
        newest, now = self._records.newest(), monotonic()
        owed = self._owed(newest)
        self._failed &= owed.keys()
        self._written = {uid: each for uid, each in self._written.items() if uid in owed and now < each.at + _WATCH_LAG}
        due = [uid for uid in owed if uid not in self._written or self._written[uid].digest != owed[uid].version.digest]
        due.sort(key=self._failed.__contains__)
        owner = await ownership(self._client, self._records.installation.owner) if due else {}
        failure = None
        for uid in due[:_WRITES_A_STEP]:
            try:
                await self._write(uid, owed[uid], owner)
                self._written[uid] = _Written(owed[uid].version.digest, monotonic())
            except KubeError as error:
                self._failed.add(uid)
                failure = error
        more = self._leading and await self._drop_unwanted(newest)
        if failure:
            raise failure
        return 0 if more or len(due) > _WRITES_A_STEP else _WATCH_LAG if owed else None

    async def _write(self, uid: str, running: Running, owner: Json) -> None:
        installation, revision = self._records.installation, running.version.revision
        place = record_place(installation, f"{installation.name}-{uid}-{revision}")
        # It has none of the chart's labels, by which a GitOps tool or a workload's controller would claim it.
        metadata = {"name": place.name, "labels": {LABEL: installation.name}, **owner}
        record = {"apiVersion": place.api_version, "kind": place.kind, "metadata": metadata}
        try:
            await self._client.request(
                "POST", place.collection, body=record | {"revision": revision, "data": running.as_stored}
            )
        except ApiError as error:
            if error.status != 409:
                raise

    async def _drop_unwanted(self, newest: dict[str, Record]) -> bool:
        """Whether more are left."""
        stored, records = self._policies.stored, list(self._records.items.values())
        replaced = [each for each in records if each.version.revision < newest.get(each.uid, each).version.revision]
        orphans = [each for uid, each in newest.items() if uid not in stored and self._policies.watch.synced]
        dropped = replaced[:_WRITES_A_STEP]
        dropped += [each for each in orphans[:_WRITES_A_STEP] if await self._is_gone(each)]
        for record in dropped:
            await remove(self._client, record.place)
        return bool(dropped) and len(dropped) < len(replaced) + len(orphans)

    async def _is_gone(self, record: Record) -> bool:
        """By a live read, since another replica may have stored a policy that our watch has yet to bring."""
        group, kind, namespace, name = record.identity
        if (group, kind) not in _PLURALS:
            return False  # A later release wrote it.
        path = ApiPath(group, record.api_version.partition("/")[2], _PLURALS[group, kind], namespace, name)
        try:
            return text_at(await self._client.request("GET", encode_path(path)), "metadata", "uid") != record.uid
        except ApiError as error:
            if error.status != 404:
                raise
            return True


def _is_owed(stored: StoredPolicy, running: Running, record: Record | None) -> bool:
    if stored.kind.is_exception or not running.is_good:
        return False
    version = running.version
    return record is None or (record.version.digest != version.digest and record.version.revision < version.revision)
