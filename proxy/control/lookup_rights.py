"""Whether our account may make the lookups that policies need, as far as the API server has been asked."""

from collections.abc import Callable, Iterable
from time import monotonic
from typing import Final, NamedTuple

from proxy.kube.access_review import Right, Rights
from proxy.kube.client import KubeClient
from proxy.kube.reconciler import Reconciler

_GRANTED_FOR: Final = 600.0
_SOONEST: Final = 1.0
_REFUSED_FOR: Final = 60.0
"""The most. A right that was just found missing is asked about sooner, since its role often follows the policy."""
_QUESTIONS_A_STEP: Final = 20
_REST: Final = 0.2


class _RightAnswer(NamedTuple):
    allowed: bool
    since: float
    ask_again: float


class LookupRights:
    def __init__(self, client: KubeClient, on_change: Callable[[], None]) -> None:
        self.reconciler = Reconciler("rights", self._ask, rest=_REST)
        self._rights = Rights(client)
        self._on_change = on_change
        self._needed: dict[Right, None] = {}
        self._answers: dict[Right, _RightAnswer] = {}

    def follow(self, rights: Iterable[Right]) -> None:
        """All the rights that matter now, the most urgent first."""
        needed = dict.fromkeys(rights)
        if needed.keys() != self._needed.keys():
            self._needed = needed
            self._answers = {right: answer for right, answer in self._answers.items() if right in needed}
            self.reconciler.wake()

    def missing(self, rights: Iterable[Right]) -> list[Right] | None:
        """None until there is an answer about each."""
        try:
            return [right for right in rights if not self._answers[right].allowed]
        except KeyError:
            return None

    async def _ask(self) -> float | None:
        for right in sorted(self._needed, key=self._due_at)[:_QUESTIONS_A_STEP]:
            if self._due_at(right) > monotonic():
                break
            allowed, before, now = await self._rights.allows(*right), self._answers.get(right), monotonic()
            since = before.since if before and before.allowed == allowed else now
            pause = _GRANTED_FOR if allowed else min(max((now - since) / 2, _SOONEST), _REFUSED_FOR)
            self._answers[right] = _RightAnswer(allowed, since, now + pause)
            if since == now:
                self._on_change()
        return max(min(map(self._due_at, self._needed)) - monotonic(), 0) if self._needed else None

    def _due_at(self, right: Right) -> float:
        return self._answers[right].ask_again if right in self._answers else 0
