"""Which namespaced policies there is room for. The choice depends on nothing but what the cluster holds."""

import heapq
from collections.abc import Callable, Iterable, Iterator
from typing import Final, TypeVar

from proxy.documents.fields import Fault, Problem
from proxy.settings.types import format_size
from proxy.sources.cluster.policy_object import PolicyObject

T = TypeVar("T")

SETTING: Final = "--max-namespace-policy-size"


class PolicyQuota:
    """`limit` is for one namespace, and `pool` for all of them. Both are weights, in bytes."""

    def __init__(self, limit: int, pool: int) -> None:
        self.limit = limit
        self.pool = pool
        self._used: dict[str, int] = {}
        self._total = 0

    def used(self, namespace: str) -> int:
        return self._used.get(namespace, 0)

    def take(self, namespace: str, weight: int) -> None:
        self._used[namespace] = self.used(namespace) + weight
        self._total += weight

    def problem(self, namespace: str, weight: int) -> Problem | None:
        """Why the namespace cannot have this much more."""
        if self.used(namespace) + weight > self.limit:
            return self._past_limit(namespace, weight)
        return self._past_share(namespace) if self._total + weight > self.pool else None

    def problem_of_growth(self, namespace: str, weight: int) -> Problem | None:
        """As `problem`, once all is shared out. Namespaces that hold more would give way."""
        wanted = self.used(namespace) + weight
        if wanted > self.limit:
            return self._past_limit(namespace, weight)
        shares = sum(min(used, wanted) for name, used in self._used.items() if name != namespace)
        return self._past_share(namespace) if shares + wanted > self.pool else None

    def in_fair_order(
        self, entries: Iterable[T], policy_of: Callable[[T], PolicyObject], asks: Callable[[T], int]
    ) -> Iterator[T]:
        """Max-min fairness: next is the one that leaves its namespace smallest. Within a namespace it is the oldest.

        The caller takes what each gets before it asks for the next.
        """
        queues: dict[str, list[T]] = {}
        for entry in sorted(entries, key=lambda each: _age(policy_of(each)), reverse=True):
            queues.setdefault(policy_of(entry).namespace, []).append(entry)
        heap = sorted((asks(queue[-1]), namespace) for namespace, queue in queues.items())
        while heap:
            _, namespace = heapq.heappop(heap)
            queue = queues[namespace]
            yield queue.pop()
            if queue:
                heapq.heappush(heap, (self.used(namespace) + asks(queue[-1]), namespace))

    def _past_limit(self, namespace: str, weight: int) -> Problem:
        message = f'the policies of "{namespace}" would take more than {format_size(self.limit)} of memory ({SETTING})'
        message += ": this one alone does" if weight > self.limit else f": this one adds {-(-weight // 1024)}Ki"
        return Problem(Fault.NEEDS_SETTING, (), message, setting=SETTING)

    def _past_share(self, namespace: str) -> Problem:
        message = (
            f'the memory for namespaced policies is full, and "{namespace}" would have more than an equal share of it;'
            " raise the proxy's memory limit"
        )
        return Problem(Fault.NEEDS_SETTING, (), message, setting="--max-memory")


def _age(policy: PolicyObject) -> tuple[str, str, str]:
    return policy.created, policy.name, policy.kind
