"""The one budget from which every part of the process takes its memory.

Live work may borrow up to three quarters of it. The last quarter is a reserve, of which a namespace gets only a
small part of what is left, so that many greedy namespaces still leave room for one that asks for little. When
the budget is full, caches and the waiting jobs of greedy namespaces give way to a namespace within its fair share.
Nothing here locks: call it from the event loop's thread.
"""

from collections.abc import Callable, Iterable
from enum import Enum
from typing import Final

from proxy.model.sample import Sample

INTERPRETER: Final = 64 << 20
"""What the process takes for Python and our code, outside the budget."""

_RESERVE_PARTS: Final = 8
"""In the reserve, a namespace holds at most this fraction of what remains free."""
FAIR_SHARES: Final = 16


class Tenure(Enum):
    LIVE = "live"
    """Held while a review is under way. It counts against a namespace's fair share, and caches give way to it."""
    CACHE = "cache"
    """Can be fetched again. Nothing new is cached in the reserve."""
    STANDING = "standing"
    """Must be the same on every replica, as policies must, so only the account's own bounds refuse it."""


class MemoryBudget:
    def __init__(self, total: int = 512 << 20) -> None:
        self.total = total
        self.common = total * 3 // 4
        """The part outside the reserve."""
        self.fair_share = total // FAIR_SHARES
        """What a namespace's live work holds beyond this is borrowed, and goes back when another needs it."""
        self.used = 0
        self._all_live = 0
        self._live: dict[str, int] = {}
        self._accounts: list[Account] = []
        self._preemptors: list[Callable[[str], bool]] = []

    def account(
        self,
        use: str,
        tenure: Tenure,
        *,
        bound: int | None = None,
        namespace_bound: int | None = None,
        evict: Callable[[int], object] | None = None,
        preempt: Callable[[str], bool] | None = None,
    ) -> "Account":
        """`use` names it in metrics. `evict(size)` is asked to release about that much, at once.

        `preempt(namespace)` is asked to end one job of that namespace, and says whether it did.
        """
        bound = self.total if bound is None else min(bound, self.total)
        account = Account(self, use, tenure, bound, bound if namespace_bound is None else namespace_bound, evict)
        self._accounts.append(account)
        if preempt is not None:
            self._preemptors.append(preempt)
        return account

    @property
    def overdraft(self) -> int:
        """What caches must give up unasked. Live work ends soon, and a flood of it must not empty them."""
        return max(self.used - self._all_live - self.common, self.used - self.total)

    def samples(self) -> Iterable[Sample]:
        yield Sample("memory_budget_bytes", "gauge", "Size of the memory budget.", self.total)
        for use in dict.fromkeys(account.use for account in self._accounts):
            accounts, labels = [account for account in self._accounts if account.use == use], {"use": use}
            used, refusals = sum(each.used for each in accounts), sum(each.refusals for each in accounts)
            yield Sample("memory_used_bytes", "gauge", "Memory charged to the budget.", used, labels)
            yield Sample("memory_refusals", "counter", "Claims that the budget refused.", refusals, labels)

    def _admits_live(self, namespace: str, size: int, grown: int) -> bool:
        held = self._live.get(namespace, 0)
        most_used = max(self.common, self.total - (held + size) * _RESERVE_PARTS) - size
        if self.used <= most_used:
            return True
        other_jobs = held - grown
        if self._all_live + size <= self.total - self.common:
            self._evict_if_enough(most_used)
        if other_jobs <= self.fair_share:
            self._preempt_down_to(most_used, max(self.fair_share, 2 * other_jobs))
            self._preempt_down_to(most_used, held + size)
        # Other namespaces' rules need what is cached, so a flood cannot have it. One job alone can.
        if other_jobs <= self.fair_share // _RESERVE_PARTS:
            self._evict_if_enough(most_used)
        return self.used <= most_used

    def _evict_if_enough(self, most_used: int) -> None:
        if self.used - sum(account.used for account in self._accounts if account.evict is not None) <= most_used:
            self._evict_down_to(most_used)

    def _preempt_down_to(self, most_used: int, kept: int) -> None:
        """End jobs of the namespaces that hold more than `kept`, those of the greediest first."""
        if self.used <= most_used:
            return
        greedy = {namespace for namespace, size in self._live.items() if size > kept}
        while greedy and self.used > most_used:
            namespace = max(greedy, key=lambda each: self._live.get(each, 0))
            if self._live.get(namespace, 0) <= kept or not any(preempt(namespace) for preempt in self._preemptors):
                greedy.remove(namespace)

    def _evict_down_to(self, most_used: int) -> None:
        for account in self._accounts:
            if account.evict is not None and account.used and self.used > most_used:
                account.evict(self.used - most_used)


class Account:
    """One use of the budget. The namespace "" is the cluster's own, which `namespace_bound` does not hold."""

    def __init__(
        self,
        budget: MemoryBudget,
        use: str,
        tenure: Tenure,
        bound: int,
        namespace_bound: int,
        evict: Callable[[int], object] | None,
    ) -> None:
        self.budget = budget
        self.use = use
        self.bound = bound
        self.namespace_bound = min(namespace_bound, bound)
        self.evict = evict
        self.used = 0
        self.refusals = 0
        self._tenure = tenure
        self._is_live = tenure is Tenure.LIVE
        self._held: dict[str, int] = {}

    def held(self, namespace: str) -> int:
        return self._held.get(namespace, 0)

    def make_room(self, namespace: str, size: int, grown: int = 0) -> bool:
        """Whether `size` more fits, if need be after caches have given way. `grown` is what the same job holds."""
        if self.used + size > self.bound or (namespace and self._held.get(namespace, 0) + size > self.namespace_bound):
            return False
        if self._is_live:
            return self.budget._admits_live(namespace, size, grown)
        return self._tenure is Tenure.STANDING or self.budget.used + size <= self.budget.common

    def claim(self, namespace: str, size: int, grown: int = 0) -> bool:
        """Charge `size` if it fits."""
        if not self.make_room(namespace, size, grown):
            self.refusals += 1
            return False
        self.charge(namespace, size)
        return True

    def charge(self, namespace: str, size: int) -> None:
        """Count memory that is taken already, whether or not it fits."""
        self._add(namespace, size)
        if size > 0 and not self._is_live and self._tenure is Tenure.STANDING:
            self.budget._evict_down_to(self.budget.used - self.budget.overdraft)

    def release(self, namespace: str, size: int) -> None:
        self._add(namespace, -size)

    def _add(self, namespace: str, size: int) -> None:
        self.used += size
        self.budget.used += size
        _add_to(self._held, namespace, size)
        if self._is_live:
            self.budget._all_live += size
            _add_to(self.budget._live, namespace, size)


class Holding:
    """What one job holds of an account. It is released at the latest when nothing refers to it."""

    __slots__ = ("_account", "namespace", "size")

    def __init__(self, account: Account, namespace: str) -> None:
        self._account = account
        self.namespace = namespace
        self.size = 0

    def grow(self, more: int) -> bool:
        """False, with nothing changed, if that does not fit."""
        if not self._account.claim(self.namespace, more, self.size):
            return False
        self.size += more
        return True

    def resize(self, size: int) -> None:
        """Count this much from now on, whether or not it fits."""
        more, self.size = size - self.size, size
        self._account.charge(self.namespace, more)

    def release(self) -> None:
        if self.size:
            self.resize(0)

    __del__ = release


def _add_to(sizes: dict[str, int], namespace: str, size: int) -> None:
    if left := sizes.pop(namespace, 0) + size:
        sizes[namespace] = left
