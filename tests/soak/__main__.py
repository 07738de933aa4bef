"""`serve`, `scan` and `reconcile` on a real API server, under edits and faults.

Exits 1 on a wrong verdict, report or generated object, on a stray write, or on growth.
"""

import argparse
import random
import secrets
import sys
import threading
import time
import traceback
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

from tests.bench.__main__ import hardware, table
from tests.bench.harness import Row
from tests.soak.audit import judge_calls, read_log
from tests.soak.faults import Faults
from tests.soak.levels import Levels
from tests.soak.site import Site
from tests.soak.stored import Stored
from tests.soak.traffic import IMAGE_PROBES, Traffic

MOST_STARVED = 0.005
"""The share of answers that may be late for want of a core. Past it, the run shows too little to pass."""


class Soak:
    def __init__(self, site, arguments):
        self._site, self._arguments = site, arguments
        self._traffic = Traffic(site, arguments.rate, arguments.seed)
        self._stored = Stored(site, arguments.write_rate, arguments.seed)
        self._faults = Faults(site, self._traffic, self._stored)
        self._levels, self._counts = Levels(site.processes), Counter()
        self._done, self._failure = threading.Event(), None

    def run(self):
        with self._traffic, self._stored, ThreadPoolExecutor(1) as pool:
            disturbing = pool.submit(self._disturb)
            try:
                self._watch(disturbing)
            finally:
                self._done.set()
        self._failure = self._stored.failure or disturbing.exception()

    def _disturb(self):
        """Every fault once a round, in a new order. The first round is finished, however short the run."""
        rng, faults = random.Random(self._arguments.seed), self._faults.all
        self._faults.compare()
        while not self._done.is_set():
            for name in rng.sample(list(faults), len(faults)):
                if not self._done.wait(1) or not self._counts[name]:
                    faults[name]()
                    self._counts[name] += 1
        self._faults.compare()

    def _watch(self, disturbing):
        started, next_report = time.monotonic(), 30
        while (passed := time.monotonic() - started) < 60 * self._arguments.minutes:
            if disturbing.done() or self._stored.failure:
                return
            self._levels.sample()
            if passed > next_report:
                next_report += 30
                pods = f"{self._traffic.checked.total():,} Pods, {len(self._traffic.wrong)} wrong"
                print(f"{passed:5.0f} s: {pods}; {self._levels.latest()}", flush=True)
            time.sleep(1)

    def rows(self):
        yield from self._verdict_rows()
        yield from self._stored_rows()
        checked = self._traffic.checked
        happened = {name: self._counts[name] for name in self._faults.all} | {
            "failed service calls": sum(checked[way] for way in ("error", "garbage", "cut", "silence")),
            "verdicts on images": sum(checked[probe] for probe in IMAGE_PROBES),
        }
        for name, count in happened.items():
            yield Row(name, f"{count:,}", "at least 1", count > 0)
        yield from self._levels.rows()
        unexpected = [
            f"{command}: {line}"
            for command, process in self._site.processes.items()
            for line in process.logs()
            if _is_unexpected(line)
        ]
        _show("Logged", unexpected)
        yield Row("unexpected failures in the logs", str(len(unexpected)), "none", not unexpected)

    def _verdict_rows(self):
        checked, wrong, starved = self._traffic.checked.total(), self._traffic.wrong, self._traffic.starved
        _show("Wrong", wrong)
        _show("Starved", starved)
        yield Row("verdicts", f"{checked:,} checked, {len(wrong)} wrong", "none wrong", checked > 0 and not wrong)
        measured = f"{len(starved)}; {self._site.stalls.lost:.0f} s lost in all"
        is_fed = len(starved) <= MOST_STARVED * checked
        yield Row("timeouts for want of a core", measured, f"{MOST_STARVED:.1%} at most", is_fed)

    def _stored_rows(self):
        if self._failure:
            traceback.print_exception(self._failure)
        measured = f"{self._faults.compared:,} compared, after {self._stored.changes.total():,} changes"
        yield Row("edits, reports and generated objects", measured, "as the model says", not self._failure)
        counts, strays = judge_calls(read_log(self._site.folder), self._stored.may_write, self._stored.may_delete)
        _show("Stray", strays)
        writes = ", ".join(f"{counts[command]:,} by {command}" for command in self._site.processes)
        is_clean = not strays and all(counts[command] for command in self._site.processes)
        yield Row("writes", f"{writes}; {len(strays)} stray", "none stray", is_clean)


def _is_unexpected(line):
    is_retry = line["event"].endswith("; retrying")
    root_cause = line.get("detail") or line.get("cause", "")
    return "exception" in line or (is_retry and not root_cause.startswith("the API server cannot be reached"))


def _show(title, lines):
    for line in lines[:20]:
        print(f"{title}: {line}", file=sys.stderr)


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.soak", description=__doc__)
    parser.add_argument("--minutes", type=float, default=20, help="default 20, at least 1")
    parser.add_argument("--rate", type=float, default=100, help="Pods a second (default 100)")
    parser.add_argument("--write-rate", type=float, default=5, help="changes to stored objects a second (default 5)")
    parser.add_argument("--seed", type=int, default=secrets.randbelow(10**6), help="default: a fresh one")
    arguments = parser.parse_args()
    if arguments.minutes < 1 or arguments.rate <= 0 or arguments.write_rate <= 0:
        parser.error("a soak needs at least a minute, and rates above zero")

    with Site(arguments.seed) as site:
        print(f"Soaking for {arguments.minutes:g} minutes. Seed {arguments.seed}.", flush=True)
        soak = Soak(site, arguments)
        soak.run()
        rows = list(soak.rows())
    print(f"\n{table(rows)}\n\nSeed {arguments.seed}. {hardware()}.")
    return not all(row.met for row in rows)


if __name__ == "__main__":
    sys.exit(int(main()))
