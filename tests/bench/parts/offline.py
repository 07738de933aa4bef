"""`apply`, `test` and `check`, beside the Kyverno CLI"""

import os
import re
import subprocess
import sys
import time
from contextlib import suppress
from itertools import cycle, islice
from pathlib import Path
from typing import NamedTuple

from proxy.documents.files import dump_yaml, read_documents
from tests.bench import reviews
from tests.bench.harness import memory
from tests.bench.load import BenchError
from tests.bench.rule_sets import SHARED
from tests.bench.targets import Target
from tests.tools.programs import ROOT, tool

OURS = str(Path(sys.executable).with_name("admission-proxy"))
COUNTS = re.compile(r"pass: \d+, fail: \d+, warn: \d+, error: \d+, skip: \d+")


class Run(NamedTuple):
    seconds: float
    megabytes: float
    output: str


def execute(bench, *command):
    """On every core, as a user would run it. The Kyverno CLI can use them, and we use one."""
    # An installed package has its bytecode, which a checkout may lack.
    environment = {**os.environ, "PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": str(bench.folder / "bytecode")}
    with (bench.folder / "output.txt").open("w+") as output:
        started = time.perf_counter()
        process = subprocess.Popen(
            ["taskset", "--cpu-list", ",".join(map(str, bench.cores)), *map(str, command)],
            stdout=output,
            stderr=output,
            env=environment,
        )
        peak = 0.0
        # The kernel's own figure for a child counts the memory of this process, which it was forked from.
        while process.poll() is None:
            with suppress(IndexError):
                peak = memory(process, peak=True)
            time.sleep(0.005)
        seconds = time.perf_counter() - started
        output.seek(0)
        return Run(seconds, peak, output.read())


def write_pods(bench, count):
    file = bench.folder / f"pods-{count}.yaml"
    with file.open("w") as output:
        for review in reviews.generate(count, bench.seed):
            output.write(f"---\n{dump_yaml(review['request']['object'])}")
    return file


class Race(NamedTuple):
    ours: Run
    theirs: Run

    @property
    def ratio(self):
        return self.theirs.seconds / self.ours.seconds

    def __str__(self):
        ours, theirs = (f"{each.seconds:.2f} s, {each.megabytes:.0f} MB" for each in self)
        return f"{self.ratio:.1f} times: {ours}; Kyverno {theirs}"


def beside_kyverno(bench, *arguments):
    """The last run of each command, with its median time."""
    last = {}

    def timed(program):
        def measure():
            last[program] = execute(bench, program, *arguments)
            return last[program].seconds

        return measure

    times = bench.in_turns({program: timed(program) for program in (OURS, tool("kyverno"))})
    return Race(*(last[program]._replace(seconds=seconds) for program, seconds in times.items()))


def apply_beside_kyverno(bench, policies, count):
    ours, theirs = race = beside_kyverno(bench, "apply", *policies, "-r", write_pods(bench, count))
    if not COUNTS.findall(ours.output) or COUNTS.findall(ours.output) != COUNTS.findall(theirs.output):
        raise BenchError(f"the counts differ (seed {bench.seed}): {ours.output[-99:]}{theirs.output[-99:]}")
    return race


def run_one_pod(bench):
    rules = bench.target_rules
    for program in (OURS, tool("kyverno")):
        execute(bench, program, "apply", *rules.classic, "-r", write_pods(bench, 1))
    race = apply_beside_kyverno(bench, rules.classic, 1)
    bench.target_row(Target.APPLY, race.ratio, race, rules.name)


def run_many_pods(bench):
    policies = bench.rules.classic
    ours, _ = race = apply_beside_kyverno(bench, policies, 1000)
    bench.row("apply, 1,000 Pods", race, "4 times", race.ratio >= 4)
    large = execute(bench, OURS, "apply", *policies, "-r", write_pods(bench, 10_000))
    if "to 10000 resources" not in large.output:
        raise BenchError(f"apply did not finish: {large.output[-200:]}")
    longer, larger = large.seconds / ours.seconds, large.megabytes / ours.megabytes
    measured = f"{large.seconds:.1f} s, {large.megabytes:.0f} MB: {longer:.1f} and {larger:.2f} times those at 1,000"
    bench.row("apply, 10,000 Pods", measured, "linear time, level memory", longer <= 11 and larger <= 1.1)


def run_policy_report(bench):
    command = (OURS, "apply", *bench.target_rules.classic, "-r", write_pods(bench, 5000))
    plain, report = execute(bench, *command), execute(bench, *command, "--policy-report")
    if "PolicyReport" not in report.output:
        raise BenchError(f"apply wrote no report: {report.output[-200:]}")
    cost = report.seconds / plain.seconds
    measured = f"{cost:.2f} times: {report.seconds:.1f} s; plain output {plain.seconds:.1f} s"
    bench.target_row(Target.POLICY_REPORT, cost, measured, bench.target_rules.name)


def case_folders():
    """Our own cases, and Kyverno's where they are present."""
    return [folder for folder in (ROOT / "tests/conformance/field", SHARED / "conformance/validate") if folder.is_dir()]


def run_test(bench):
    for folder in case_folders():
        ours, _ = race = beside_kyverno(bench, "test", folder)
        bench.row(f"test, conformance/{folder.name}", race, "2 times", race.ratio >= 2)
        if "and 0 tests failed" not in ours.output:
            raise BenchError(f"some tests failed: {ours.output[-200:]}")


def write_policies(bench, count):
    """A folder of this many policies, each with one of the Pod Security rules."""
    policies = [document.value for file in bench.rules.classic for document in read_documents(file)]
    rules = cycle((policy, rule) for policy in policies for rule in policy["spec"]["rules"])
    folder = bench.folder / f"policies-{count}"
    folder.mkdir()
    for number, (policy, rule) in enumerate(islice(rules, count)):
        single = {**policy, "metadata": {"name": f"policy-{number}"}, "spec": {**policy["spec"], "rules": [rule]}}
        (folder / f"{number}.yaml").write_text(dump_yaml(single))
    return folder


def run_check(bench):
    seconds = {}
    for count in (100, 1000):
        done = execute(bench, OURS, "check", write_policies(bench, count))
        if "invalid: 0" not in done.output:
            raise BenchError(f"check found faults: {done.output[-200:]}")
        seconds[count] = done.seconds
    small, large = seconds.values()
    measured = "; ".join(f"{count:,} policies {taken:.2f} s" for count, taken in seconds.items())
    bench.row("check", measured, "linear time", large <= 11 * small)


def run(bench):
    run_one_pod(bench)
    run_policy_report(bench)
    if not bench.only_targets:
        run_many_pods(bench)
        run_test(bench)
        run_check(bench)


def compare(bench, comparison):
    for count, work in ((1, "apply, 1 Pod"), (1000, "apply, 1,000 Pods")):
        comparison.command(work, "apply", *bench.rules.classic, "-r", write_pods(bench, count), expect="error: 0")
    folder = case_folders()[-1]
    comparison.command(f"test, conformance/{folder.name}", "test", folder, expect="and 0 tests failed")
    comparison.command("check, 100 policies", "check", write_policies(bench, 100), expect="invalid: 0")
