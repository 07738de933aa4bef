"""Shares of something scarce, so that no namespace's policies can take it from the others."""

from proxy.kube.errors import ReplyTooLarge


class Budget:
    """The tenant "" is the cluster-scoped policies. All other tenants together get half of the total."""

    def __init__(self, total: int, per_tenant: int) -> None:
        self.used = 0
        self._total = total
        self.per_tenant = min(per_tenant, total)
        self._by_tenant: dict[str, int] = {}

    def limit(self, tenant: str) -> int:
        return self.per_tenant if tenant else self._total

    def charge(self, tenant: str, amount: int) -> None:
        """A negative amount gives back."""
        self.used += amount
        if left := self._by_tenant.pop(tenant, 0) + amount:
            self._by_tenant[tenant] = left

    def fits(self, tenant: str, more: int = 0) -> bool:
        if self.used + more > self._total:
            return False
        if not tenant:
            return True
        all_tenants = self.used - self._by_tenant.get("", 0) + more
        return self._by_tenant.get(tenant, 0) + more <= self.per_tenant and all_tenants <= (self._total + 1) // 2

    def has_spare(self, tenant: str, more: int) -> bool:
        """For what is merely nice to keep, which must leave a quarter of the tenant's share to its watches."""
        return self.fits(tenant, more + self.limit(tenant) // 4)


class Lease:
    """A charge that lasts as long as something refers to it."""

    __slots__ = ("_amount", "_budget", "_tenant")

    def __init__(self, budget: Budget, tenant: str) -> None:
        self._budget, self._tenant, self._amount = budget, tenant, 0

    def grow(self, more: int) -> None:
        if not self._budget.fits(self._tenant, more):
            raise ReplyTooLarge("the live replies that running rules hold are at their limit")
        self._budget.charge(self._tenant, more)
        self._amount += more

    def end(self) -> None:
        self._budget.charge(self._tenant, -self._amount)
        self._amount = 0

    __del__ = end
