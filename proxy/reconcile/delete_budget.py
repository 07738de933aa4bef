"""A bound on deletes, so that a mistake in a policy costs some objects and not all."""

from time import time
from typing import NamedTuple

from proxy.policy.metadata import MAX_DELETES
from proxy.reconcile.ledger import WriteLedger
from proxy.reconcile.troubles import Hindrance


class DeletesPaused(Hindrance):
    """To ask again within `again` seconds keeps the pause in force."""

    def __init__(self, most: int, again: float) -> None:
        super().__init__(
            "DeletesPaused",
            f"the budget of {most} deletes is spent, and the rest wait: "
            f"if they are meant, raise --max-deletes or the policy's annotation {MAX_DELETES}",
        )
        self.again = again


class _Spending(NamedTuple):
    since: float = 0
    deletes: float = 0
    is_paused: float = False


class DeleteBudget:
    """Each payer has its own, which is kept in the ledger.

    Time does not end a pause while a delete waits, or a mass deletion would only be slower. A higher limit ends it,
    and so does a whole window in which no delete is asked for.
    """

    def __init__(self, ledger: WriteLedger, most: int, window: float) -> None:
        self._ledger = ledger
        self._most = most
        self._window = window
        self._last_asked = {payer: time() for payer, each in ledger.deletes.items() if _Spending(*each).is_paused}
        """An outage is no proof that nothing waits."""

    def check(self, payer: str, most: int = 0) -> None:
        """`most` is the payer's own limit, if it has one. Raises DeletesPaused."""
        spending, most = self._spending_of(payer), most or self._most
        if spending.deletes >= most:
            self._last_asked[payer] = time()
            self._store(payer, spending._replace(is_paused=True))
            raise DeletesPaused(most, self._window / 4)

    def spend(self, payer: str, most: int = 0) -> None:
        """Raises DeletesPaused."""
        self.check(payer, most)
        for ended in [name for name in self._ledger.deletes if not self._spending_of(name).deletes]:
            del self._ledger.deletes[ended]
            self._last_asked.pop(ended, None)
        spending = self._spending_of(payer)
        self._last_asked.pop(payer, None)
        self._store(payer, _Spending(time() if spending.is_paused else spending.since, spending.deletes + 1))

    def refund(self, payer: str) -> None:
        """For a delete that the API server refused."""
        spending = self._spending_of(payer)
        self._store(payer, spending._replace(deletes=max(spending.deletes - 1, 0)))

    def _spending_of(self, payer: str) -> _Spending:
        spending = _Spending(*self._ledger.deletes.get(payer, ()))
        return spending if time() < self._last_asked.get(payer, spending.since) + self._window else _Spending(time())

    def _store(self, payer: str, spending: _Spending) -> None:
        self._ledger.deletes[payer] = [*spending]
        self._ledger.reconciler.wake()
