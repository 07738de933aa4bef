"""This checkout against another, on the same Python and libraries, in short alternating turns.

A machine's speed drifts over seconds, so each turn is set against the other checkout's turn beside it. A process is
also a little fast or slow for life, by its hash seed and its addresses, so the servers are started anew each round.
"""

import itertools
import os
import statistics
import subprocess
import sys
import time
from collections import defaultdict
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from tests.bench.load import BenchError
from tests.bench.turns import Connections, Turn, processor_time, run_command, timed
from tests.tools.programs import ROOT

TOLERANCE = 0.97
"""The least ratio that counts as no slower."""


class Pair(NamedTuple):
    ours: Any
    theirs: Any

    def map(self, function):
        return Pair(function(self.ours), function(self.theirs))


class Series:
    """The turns of one piece of work: a list of Pairs for each round. `reviews` is the number in a turn, for a rate."""

    def __init__(self):
        self.rounds, self.reviews = [], None

    @property
    def pairs(self):
        return list(itertools.chain.from_iterable(self.rounds))

    @property
    def ratio(self):
        """Above 1 where we are faster."""
        return _median_ratio(self.pairs)

    def cells(self):
        def figure(turns):
            seconds = statistics.median(turn.processor for turn in turns)
            return f"{self.reviews / seconds:,.0f}/s" if self.reviews else f"{seconds * 1e3:,.1f} ms"

        turns = Pair(*zip(*self.pairs, strict=True))
        clock = turns.map(lambda each: sum(turn.clock for turn in each))
        by_round = sorted(map(_median_ratio, self.rounds))
        spread = f"{by_round[0]:.2f} to {by_round[-1]:.2f}" if len(by_round) > 1 else ""
        ratios = f"{self.ratio:.3f}", spread, f"{clock.theirs / clock.ours:.2f}"
        return *turns.map(figure), *ratios, str(len(self.pairs)), "" if self.ratio >= TOLERANCE else "SLOWER"


def _median_ratio(pairs):
    return statistics.median(pair.theirs.processor / pair.ours.processor for pair in pairs)


def checkout_of(path_or_commit, folder):
    """The folder of a checkout. A commit is unpacked under `folder`."""
    if (Path(path_or_commit) / "proxy/__main__.py").exists():
        return Path(path_or_commit).resolve()
    archive = subprocess.run(["git", "archive", "--end-of-options", path_or_commit], cwd=ROOT, capture_output=True)
    if archive.returncode:
        raise BenchError(f"{path_or_commit} is neither a checkout of this project nor a commit of this one")
    unpacked = folder / "against"
    unpacked.mkdir()
    subprocess.run(["tar", "-x", "-C", unpacked], input=archive.stdout, check=True)
    return unpacked


class Comparison:
    HEADINGS = ("Work", "Ours", "Theirs", "Ratio", "By round", "By the clock", "Turns", "")

    def __init__(self, bench, other):
        self.bench, self.checkouts = bench, Pair(ROOT, other)
        self.series = defaultdict(Series)
        self.start_ups = {}
        """For each proxy, the Turn from its start until it was ready."""
        self._hash_seeds = itertools.count(bench.seed + 1)

    def lines(self):
        return [self.HEADINGS, *((work, *series.cells()) for work, series in self.series.items())]

    def _environment(self, checkout, hash_seed):
        # Both have their bytecode, and neither checkout is written to.
        bytecode = {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": str(self.bench.folder / "bytecode")}
        return {**bytecode, "PYTHONPATH": str(checkout), "PYTHONHASHSEED": str(hash_seed)}

    @contextmanager
    def servers(self, *flags, **options):
        """A Pair of ready proxies with these flags, on the same core."""
        hash_seed = next(self._hash_seeds)
        with ExitStack() as stack:

            def start(checkout):
                proxy = self.bench.serve(*flags, cwd=checkout, env=self._environment(checkout, hash_seed), **options)
                began = time.perf_counter()
                stack.enter_context(proxy)
                self.start_ups[proxy] = Turn(processor_time(proxy.process), time.perf_counter() - began, None)
                return proxy

            yield self.checkouts.map(start)

    def record(self, work, pairs, reviews=None):
        """Adds one round."""
        for pair in pairs:
            if pair.ours.outcome != pair.theirs.outcome:
                raise BenchError(f"the checkouts disagree on {work}: {pair}")
        self.series[work].rounds.append(pairs)
        self.series[work].reviews = reviews

    def alternate(self, work, subjects, take_turn, reviews=None):
        """One round of `take_turn(subject, number)`, which gives a Turn. Who goes first changes with each pair."""
        pairs, end = [], time.perf_counter() + self.bench.seconds / self.bench.rounds
        while not pairs or len(pairs) % 2 or time.perf_counter() < end:
            number = len(pairs)
            if number % 2:
                theirs, ours = take_turn(subjects.theirs, number), take_turn(subjects.ours, number)
            else:
                ours, theirs = take_turn(subjects.ours, number), take_turn(subjects.theirs, number)
            pairs.append(Pair(ours, theirs))
        self.record(work, pairs, reviews)

    def reviews(self, work, proxies, workload, *, path="/validate", connections=16, batch=100, all_allowed=False):
        """One round of a rate. Those named `bad-` must be denied, unless `all_allowed`."""
        batches = [workload.bodies[start : start + batch] for start in range(0, len(workload.bodies), batch)]
        warming = workload.reviews[: 3 * batch]
        expected = [all_allowed or not review["request"]["name"].startswith("bad-") for review in warming]
        with ExitStack() as stack:
            opened = {proxy: stack.enter_context(Connections(proxy, path, connections)) for proxy in proxies}
            for checkout, proxy in zip(self.checkouts, proxies, strict=True):
                if opened[proxy].send(workload.bodies[: len(warming)]) != expected:
                    raise BenchError(f"{checkout} is wrong on {work} (seed {self.bench.seed})")

            def take_turn(proxy, number):
                return timed(proxy.process, lambda: opened[proxy].send(batches[number % len(batches)]))

            self.alternate(work, proxies, take_turn, batch)

    def rates(self, flags, workloads, *, policies=None, **options):
        """Every round of `reviews`, for each workload of a dict, on servers with these flags."""
        for _ in range(self.bench.rounds):
            with self.servers(*flags, policies=policies) as proxies:
                for work, workload in workloads.items():
                    self.reviews(work, proxies, workload, **options)

    def command(self, work, *arguments, expect):
        """Every round of a command, whose output must hold `expect`."""

        def take_turn(checkout, number):
            environment = os.environ | self._environment(checkout, hash_seed + number)
            command = [*self.bench.pinned, sys.executable, "-m", "proxy", *map(str, arguments)]
            turn = run_command(command, cwd=checkout, env=environment)
            if expect not in turn.outcome.stdout:
                raise BenchError(f"{checkout} did not finish {work}: {turn.outcome.stdout[-300:]}")
            return turn._replace(outcome=turn.outcome.returncode)

        hash_seed = next(self._hash_seeds)
        # The first run writes the bytecode.
        self.checkouts.map(lambda checkout: take_turn(checkout, 0))
        for _ in range(self.bench.rounds):
            hash_seed = next(self._hash_seeds)
            self.alternate(work, self.checkouts, take_turn)
