"""What the parts of the benchmark share: pinned servers, inputs from one seed, turns, and the table."""

import json
import os
import socket
import statistics
import subprocess
from collections import defaultdict
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from tests.bench import load, reviews, rule_sets
from tests.bench.load import BenchError, Figures
from tests.support.pki import Authority
from tests.support.ports import free_port
from tests.support.proxy import Proxy
from tests.support.waiting import eventually
from tests.tools.programs import tool


class Row(NamedTuple):
    work: str
    measured: str
    target: str
    met: bool | None


class Workload(NamedTuple):
    file: Path
    bodies: list[bytes]
    reviews: list[dict]


class Opa(NamedTuple):
    url: str
    process: subprocess.Popen


def memory(process, *, peak=False):
    """Resident memory in MB (10^6 bytes)."""
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(status.partition("VmHWM:" if peak else "VmRSS:")[2].split()[0]) * 1024 / 1e6


class Bench:
    """Servers run on one core. This process and the load that it starts run on another."""

    def __init__(self, folder, seed, seconds, rounds, policies=None, *, only_targets=False):
        self.folder, self.seed, self.seconds, self.rounds = Path(folder), seed, seconds, rounds
        self.only_targets = only_targets
        """Whether the parts leave out the work that no `Target` needs."""
        self.rows = []
        self.target_rows = defaultdict(list)
        self.rule_sets = rule_sets.chosen(policies)
        self.rules = self.rule_sets[0]
        """For the parts that run only one set."""
        self.target_rules = self.rule_sets[-1]
        """For a `Target` that is measured on only one set. The targets were set on Kyverno's."""
        cores = sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else []
        if len(cores) < 2:
            raise BenchError("the benchmark needs Linux and two cores: one for the server and one for the load")
        self.cores = set(cores)
        self.pinned = ("taskset", "--cpu-list", str(cores[0]))
        """Put this before a command to run it on the servers' core."""
        os.sched_setaffinity(0, {cores[-1]})

    def row(self, work, measured, target="", met=None):
        """Add a line to the table. `met` is None for a figure that has no target."""
        self.rows.append(Row(work, str(measured), target, met))
        print(f"  {work}: {measured}", flush=True)

    def target_row(self, target, figure, measured, case=""):
        """Add a line that holds `figure` against a `Target`, which may have a line for each of several cases."""
        work = f"{target.work} ({case})" if case else target.work
        self.row(work, measured, target.wording.format(target.bound), target.is_met_by(figure))
        self.target_rows[target].append(self.rows[-1])

    def opa_row(self, target, ours, theirs, case=""):
        """A `target_row` for two Figures."""
        ratio = ours.rate / theirs.rate
        self.target_row(target, ratio, f"{ratio:.2f} times: {ours.rate:,.0f}/s; OPA {theirs.rate:,.0f}/s", case)

    def workload(self, name, documents=None, **options):
        """Reviews ready to send: those given, or 2,000 from `reviews.generate` with these options."""
        documents = list(reviews.generate(2000, self.seed, **options) if documents is None else documents)
        bodies = [json.dumps(document, separators=(",", ":")).encode() for document in documents]
        file = self.folder / f"{name}.jsonl"
        file.write_bytes(b"\n".join(bodies) + b"\n")
        return Workload(file, bodies, documents)

    def serve(self, *flags, **options):
        """A pinned `Proxy`, for a `with` block."""
        return Proxy(*flags, prefix=self.pinned, **options)

    @contextmanager
    def opa(self, rules):
        """OPA with the rules in this file, over TLS as we are, and with no request log."""
        _, cert, key = Authority().write(self.folder)
        port = free_port()
        flags = [f"--addr=127.0.0.1:{port}", f"--tls-cert-file={cert}", f"--tls-private-key-file={key}"]
        quiet = ["--log-level=error", "--skip-version-check"]
        process = subprocess.Popen(
            [*self.pinned, tool("opa"), "run", "--server", *flags, *quiet, rules], stderr=subprocess.DEVNULL
        )
        try:
            eventually(lambda: _accepts(port))
            yield Opa(f"https://127.0.0.1:{port}/", process)
        finally:
            process.kill()
            process.wait()

    def in_turns(self, measures):
        """Run each function in a dict once a round, and give the median of what it returns: numbers or Figures."""
        taken = {name: [] for name in measures}
        for _ in range(self.rounds):
            for name, measure in measures.items():
                taken[name].append(measure())
        return {name: _median(values) for name, values in taken.items()}

    def saturating(self, url, workload):
        """A function for `in_turns`: the most that a server does over 64 connections."""
        return lambda: load.saturate(url, workload.file, self.seconds)

    def pacing(self, url, workload, rate):
        """A function for `in_turns`: the latency at this many reviews a second."""
        return lambda: load.paced(url, workload.bodies, rate, self.seconds, seed=self.seed)

    def check_verdicts(self, url, workload, expected=None):
        """Send each review once, which also warms the server. By default, those named `bad-` must be denied."""
        if expected is None:
            expected = [not review["request"]["name"].startswith("bad-") for review in workload.reviews]
        answers = load.responses(url, workload.bodies)
        for review, answer, allowed in zip(workload.reviews, answers, expected, strict=True):
            if answer["uid"] != review["request"]["uid"] or answer["allowed"] != allowed:
                raise BenchError(f"{url} is wrong on {review['request']['name']} (seed {self.seed}): {answer}")
        return [answer["allowed"] for answer in answers]


def _median(values):
    if isinstance(values[0], Figures):
        return Figures(*map(statistics.median, zip(*values, strict=True)))
    return statistics.median(values)


def _accepts(port):
    with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
        return True
    return False
