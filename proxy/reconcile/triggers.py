"""The objects that set rules off, and what has happened to each since a rule last looked."""

import asyncio
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field

import orjson

from proxy.kube.client import KubeClient, parse_reply
from proxy.kube.discovery import Resource
from proxy.kube.errors import KubeError
from proxy.model.memory_budget import Account, Holding
from proxy.reconcile.evaluation import node_of
from proxy.reconcile.ledger import Firing, WriteLedger
from proxy.reconcile.objects import Locator, changed_at, content_of, created_at, is_terminating, revision_of, uid_of
from proxy.reconcile.rulebook import ActiveRule
from proxy.reconcile.watches import Reach, Transition, TransitionWatch, WatchPool
from proxy.sources.cluster.watch import path_of
from proxy.values.json import Json, dig


@dataclass(slots=True)
class Trigger:
    """One version of an object. As JSON it takes a fraction of the memory."""

    uid: str
    revision: int
    created: float
    changed: float
    status_changed: float
    is_terminating: bool
    text: bytes | None = field(compare=False)
    """None if there was no room for it, and empty if it is nested too deeply."""
    holding: Holding | None = field(default=None, compare=False)

    @classmethod
    def of(cls, item: Json) -> "Trigger":
        metadata = {key: part for key, part in item["metadata"].items() if key != "managedFields"}
        try:
            text = bytes(memoryview(orjson.dumps(item | {"metadata": metadata})))  # orjson leaves spare room.
        except orjson.JSONEncodeError:
            text = b""  # It is nested too deeply.
        times = created_at(item), changed_at(item), changed_at(item, "status")
        return cls(uid_of(item), revision_of(item), *times, is_terminating(item), text)

    @property
    def value(self) -> Json:
        return orjson.loads(self.text or b"null")


def digest_of_part(ledger: WriteLedger, item: Json, subresource: str) -> str:
    """It changes with each write that admission would have seen under this subresource."""
    if subresource == "binding":
        return ledger.digest(node_of(item))
    return ledger.digest(dig(item, "status") if subresource else content_of(item))


class TriggerWatches:
    def __init__(
        self, client: KubeClient, group: asyncio.TaskGroup, wake: Callable[[Firing], None], memory: Account
    ) -> None:
        self.pool = WatchPool(client, group, self._held, self._changed)
        self._memory = memory
        self.before: dict[Firing, Trigger] = {}
        """The version that a trigger had before the changes, or the deletion, that are yet to be handled."""
        self.departed: dict[Firing, Trigger] = {}
        """The last version of a trigger whose deletion we saw and have yet to handle."""
        self._client = client
        self._wake = wake
        self._rules: dict[Reach, list[tuple[str, str]]] = {}

    def follow(self, rules: Iterable[ActiveRule]) -> None:
        self._rules = {}
        for active in rules:
            for reach, subresource in active.watched():
                self._rules.setdefault(reach, []).append((active.name, subresource))
                self.pool.start(reach)
        self.pool.keep_only(self._rules)

    def watch_for(self, active: ActiveRule, firing: Firing) -> tuple[Resource, TransitionWatch[Trigger]] | None:
        """None if the rule does not match such objects any more."""
        for reach, subresource in active.watched():
            is_kind = (reach.resource.group, reach.resource.kind) == firing.trigger[:2]
            if is_kind and subresource == firing.subresource and reach in self.pool.watches:
                return reach.resource, self.pool.watches[reach]
        return None

    def firings_of(self, active: ActiveRule) -> list[Firing]:
        return [
            Firing(active.name, location, trigger.uid, subresource)
            for reach, subresource in active.watched()
            if reach in self.pool.watches
            for location, trigger in self.pool.watches[reach].all_held()
        ]

    async def recall_deletions(self, active: ActiveRule, reach: Reach) -> None:
        """Replays the moments between a policy's creation and our watch, for as far as the API server has them."""
        path, begin = path_of(reach.resource, reach.namespace), str(active.record.since_revision)
        with suppress(KubeError):
            async with self._client.watch(path, begin, seconds=1) as lines:
                async for event in (parse_reply(line) async for line in lines):
                    if dig(event, "type") == "DELETED" and not is_terminating(item := event["object"]):
                        firing = Firing(active.name, Locator.of(item), uid_of(item))
                        self.departed.setdefault(firing, Trigger.of(item))
                        self._wake(firing)

    def forget(self, firing: Firing) -> None:
        self.before.pop(firing, None)
        self.departed.pop(firing, None)

    def _held(self, item: Json) -> Trigger:
        trigger = Trigger.of(item)
        trigger.holding = Holding(self._memory, Locator.of(item).namespace)
        if not trigger.holding.grow(len(trigger.text or b"")):
            trigger.text = None
        return trigger

    def _changed(self, transition: Transition[Trigger]) -> None:
        reach, location, old, new = transition
        stays = bool(old and new and old.uid == new.uid and not new.is_terminating)
        for rule, subresource in self._rules.get(reach, ()):
            if old:
                firing = Firing(rule, location, old.uid, subresource)
                if stays:
                    self.before.setdefault(firing, old)
                elif not old.is_terminating:
                    self.departed[firing] = old
                self._wake(firing)
            if new and not stays:
                self._wake(Firing(rule, location, new.uid, subresource))
