"""How long the machine kept us waiting, so that a starved process is not taken for a slow or a stuck one."""

import re
import threading
import time
from pathlib import Path
from typing import NamedTuple

from tests.soak.policies import SHORTEST_DEADLINE
from tests.support.waiting import PATIENCE

TICK = 0.05
_TIMEOUT = re.compile("deadline|timed out|[Tt]imeout")


class Took(NamedTuple):
    seconds: float
    served: float
    """The part in which the machine served us."""

    def explains(self, refusal):
        """Only a refusal for lack of time is excused, and only if the machine left us far less than any deadline."""
        return bool(_TIMEOUT.search(refusal)) and self.seconds >= SHORTEST_DEADLINE > 2 * self.served

    def __str__(self):
        return f"{self.seconds:.1f} s, {self.served:.1f} s with a core"


def _queued(process):
    """The seconds for which its main thread was ready to run and had no core."""
    return int(Path(f"/proc/{process.pid}/schedstat").read_text().split()[1]) / 1e9


class Stalls:
    """A `with` block in which `lost` counts the seconds that `process`, or this one, waited for a core.

    This one counts since the clients, the service and the registry are its threads. Time in which `process` runs,
    sleeps or waits for a lock does not count, so a fault of its own is never excused.
    """

    def __init__(self, process):
        self.lost = 0.0
        self._process = process
        self._counting, self._done = threading.Lock(), threading.Event()
        self._looked, self._queued = time.monotonic(), _queued(process)
        self._thread = threading.Thread(target=self._run)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._done.set()
        self._thread.join()

    def clock(self):
        """Seconds that pass only while the machine serves us."""
        with self._counting:
            now, queued = time.monotonic(), _queued(self._process)
            self.lost += max(now - self._looked - 2 * TICK, queued - self._queued)
            self._looked, self._queued = now, queued
            return now - self.lost

    def start_timing(self):
        """Gives the function that stops it."""
        began, began_by_clock = time.monotonic(), self.clock()
        return lambda: Took(time.monotonic() - began, self.clock() - began_by_clock)

    def until(self, check):
        """Waits by that clock for `check` to stop raising AssertionError."""
        deadline = self.clock() + PATIENCE
        while True:
            is_late = self.clock() > deadline
            try:
                return check()
            except AssertionError:
                if is_late:
                    raise
            time.sleep(0.25)

    def _run(self):
        while not self._done.wait(TICK):
            self.clock()
