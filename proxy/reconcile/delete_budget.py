"""A bound on deletes, so that a mistake in a policy costs some objects and not all."""

from time import time

from proxy.reconcile.ledger import WriteLedger
from proxy.reconcile.troubles import Hindrance
from proxy.values.kubernetes.timestamp import format_timestamp


class DeletesPaused(Hindrance):
    def __init__(self, most: int, until: float) -> None:
        when = format_timestamp(until)
        super().__init__("DeletesPaused", f"the budget of {most} deletes (--max-deletes) is spent; paused until {when}")
        self.until = until


class DeleteBudget:
    """It is kept in the ledger, so a restart does not renew it. Each payer has its own."""

    def __init__(self, ledger: WriteLedger, most: int, window: float) -> None:
        self._ledger = ledger
        self._most = most
        self._window = window

    def check(self, payer: str) -> None:
        """Raises DeletesPaused."""
        began, count = self._ledger.deletes.get(payer, (0, 0))
        if count >= self._most and time() < began + self._window:
            raise DeletesPaused(self._most, began + self._window)

    def spend(self, payer: str) -> None:
        """Raises DeletesPaused."""
        self.check(payer)
        deletes, now = self._ledger.deletes, time()
        for ended in [name for name, (began, _) in deletes.items() if now >= began + self._window]:
            del deletes[ended]
        began, count = deletes.get(payer, (now, 0))
        deletes[payer] = [began, count + 1]
        self._ledger.reconciler.wake()

    def refund(self, payer: str) -> None:
        """For a delete that the API server refused."""
        if payer in self._ledger.deletes:
            began, count = self._ledger.deletes[payer]
            self._ledger.deletes[payer] = [began, max(count - 1, 0)]
