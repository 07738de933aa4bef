"""Replies that no watch covers, kept because `admission-proxy/cache` says how old they may be."""

from time import monotonic
from typing import NamedTuple

from proxy.lookups.api.budget import Budget
from proxy.lookups.api.compact import weigh_value
from proxy.model.lookup import ApiCall, Reply


class _Kept(NamedTuple):
    reply: Reply
    expires: float
    weight: int


class KeptReplies:
    def __init__(self, memory: Budget) -> None:
        self._memory = memory
        self._kept: dict[ApiCall, _Kept] = {}

    def get(self, call: ApiCall) -> Reply | None:
        kept = self._kept.get(call)
        return kept.reply if kept and kept.expires > monotonic() else None

    def put(self, call: ApiCall, reply: Reply, expires: float) -> None:
        self._drop(call)
        weight = 1024 + len(call.body or b"") + len(str(call.path)) + weigh_value(reply.value)
        if self._memory.has_spare(call.tenant, weight):
            self._kept[call] = _Kept(reply._replace(cached=True, lease=None), expires, weight)
            self._memory.charge(call.tenant, weight)

    def drop_expired(self) -> None:
        now = monotonic()
        for call in [call for call, kept in self._kept.items() if kept.expires <= now]:
            self._drop(call)

    def _drop(self, call: ApiCall) -> None:
        if kept := self._kept.pop(call, None):
            self._memory.charge(call.tenant, -kept.weight)
