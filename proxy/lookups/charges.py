"""Fetched data in the memory budget. It is counted once, however many hold it, and until the last one lets go."""

from collections.abc import Sequence

from proxy.kube.errors import ApiReplyTooLarge
from proxy.model.lookup import Reply
from proxy.model.memory_budget import Account, Holding
from proxy.model.request import Request


class NoRoom(ApiReplyTooLarge):
    """The reply could fit at another time, or for another namespace."""

    def __init__(self) -> None:
        super().__init__("the live replies that running rules hold are at their limit")


class Charge(Holding):
    """The memory of one value. Whoever holds the value holds this, and with it the charges of its shared parts."""

    __slots__ = ("__weakref__", "parts")

    def __init__(self, account: Account, namespace: str, size: int = 0, parts: "Sequence[Charge]" = ()) -> None:
        super().__init__(account, namespace)
        self.parts = parts
        if size:
            self.resize(size)

    def is_in(self, account: Account) -> bool:
        return self._account is account

    def size_outside(self, account: Account) -> int:
        """What `move_to` would add to that account."""
        return 0 if self._account is account else sum(each.size for each in self._outside(account))

    def move_to(self, account: Account, namespace: str) -> None:
        for each in () if self._account is account else self._outside(account):
            size = each.size
            each.release()
            each._account, each.namespace = account, namespace
            each.resize(size)

    def _outside(self, account: Account) -> "set[Charge]":
        found, pending = {self}, [self]
        while pending:
            for part in pending.pop().parts:
                if part._account is not account and part not in found:
                    found.add(part)
                    pending.append(part)
        return found


class Lease(Charge):
    """The memory of a live reply, from its first byte. It grows only while there is room, and else raises NoRoom."""

    __slots__ = ("_buffered", "_buffers", "_in_parts")

    def __init__(self, account: Account, buffers: Account, namespace: str) -> None:
        super().__init__(account, namespace)
        self._buffers = buffers
        self._buffered = Holding(buffers, namespace)
        self._in_parts = 0

    def buffer(self, size: int) -> None:
        """Sets the amount that is needed only while the reply is read and parsed."""
        if size > self._buffered.size:
            self._need(self._buffers, size - self._buffered.size)
        self._buffered.resize(size)

    def keep(self, size: int) -> None:
        self._need(self._account, size)
        self.resize(self.size + size)

    def keep_part(self, size: int) -> None:
        """For a part that has been charged to this lease's account by itself."""
        self._in_parts += size
        self._need(self._account, 0)

    def end(self) -> None:
        """For a call that failed, whose traceback may refer to this lease for a long time."""
        self.release()
        self._buffered.release()
        self.parts, self._in_parts = (), 0

    def _need(self, account: Account, size: int) -> None:
        if not account.make_room(self.namespace, size, self.size + self._in_parts + self._buffered.size):
            account.refusals += 1
            raise NoRoom


def payer_of(request: Request | None) -> str:
    """The namespace whose share a request's replies use. Requests outside any namespace have one share together."""
    return (request and request.namespace) or "(cluster)"


def lacked_anothers_room(reply: Reply, payer: str) -> bool:
    """Whether a shared call failed on the share of the namespace that began it, which must not fail the others."""
    return reply.failure is not None and isinstance(reply.lease, Lease) and reply.lease.namespace != payer


class CacheSpace:
    """A cache's account. The tenant "" is the cluster-scoped policies, and all other tenants together get half."""

    def __init__(self, account: Account) -> None:
        self.account = account
        self._all_tenants = min(account.bound, account.budget.common) // 2

    def limit(self, tenant: str) -> int:
        return self.account.namespace_bound if tenant else min(self.account.bound, self.account.budget.common)

    def past_bounds(self, tenant: str) -> int:
        """By how much the settings are exceeded. Below zero, it is the room that they leave."""
        account = self.account
        excess = account.used - account.bound
        if not tenant:
            return excess
        of_tenants = account.used - account.held("")
        return max(excess, account.held(tenant) - account.namespace_bound, of_tenants - self._all_tenants)

    def excess(self, tenant: str) -> int:
        """The same for the settings and the budget."""
        return max(self.past_bounds(tenant), self.account.budget.overdraft)

    def takes(self, tenant: str, moved: int, added: int = 0) -> bool:
        """Whether there is room for memory that is `moved` from another account of the budget, and for new memory."""
        budget = self.account.budget
        return self.past_bounds(tenant) + moved + added <= 0 and budget.used + added <= budget.common
