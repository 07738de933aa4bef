"""Measure the proxy beside its peers, and print each figure with its target."""

import argparse
import importlib
import os
import pkgutil
import platform
import secrets
import sys
import tempfile
import traceback
from pathlib import Path

from tests.bench import parts, rule_sets
from tests.bench.comparison import TOLERANCE, Comparison, checkout_of
from tests.bench.harness import Bench, Row
from tests.bench.load import BenchError
from tests.bench.targets import Target


def table(rows):
    verdicts = {True: "met", False: "MISSED", None: ""}
    return aligned([("Work", "Measured", "Target", ""), *((*row[:3], verdicts[row.met]) for row in rows)])


def target_rows(bench, names):
    """Those of the parts with these names. A target that got no figure still has its line."""
    for target in Target:
        if any(map(target.is_measured_by, names)):
            unmeasured = Row(target.work, "not measured", target.wording.format(target.bound), None)
            yield from bench.target_rows[target] or [unmeasured]


def aligned(lines):
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    return "\n".join("| " + " | ".join(map(str.ljust, line, widths)) + " |" for line in lines)


def hardware():
    models = [line for line in Path("/proc/cpuinfo").read_text().splitlines() if line.startswith("model name")]
    model = models[0].partition(": ")[2] if models else platform.machine()
    return f"{os.cpu_count()} cores of {model}, Python {platform.python_version()}"


def main():
    known = [module.name for module in pkgutil.iter_modules(parts.__path__)]
    known.sort(key=lambda name: name != "serve")
    parser = argparse.ArgumentParser(prog="python -m tests.bench", description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(known)} (default: all)")
    parser.add_argument("--seed", type=int, default=secrets.randbelow(10**6), help="default: a fresh one")
    parser.add_argument("--seconds", type=int, default=3, help="length of one turn (default 3)")
    parser.add_argument("--rounds", type=int, default=3, help="turns to take the median of (default 3)")
    parser.add_argument("--targets", action="store_true", help="measure only what the last table needs")
    parser.add_argument("--strict", action="store_true", help="exit 1 also when a target is missed")
    parser.add_argument(
        "--against",
        metavar="PATH_OR_COMMIT",
        help="compare with another checkout: each work gets --seconds in all, over --rounds starts",
    )
    rule_sets.add_flag(parser)
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.parts if name not in known]:
        parser.error(f"no part is named {unknown[0]}; there are {', '.join(known)}")
    names = arguments.parts or known
    if arguments.targets:
        names = [name for name in names if any(target.is_measured_by(name) for target in Target)]
        if arguments.against or not names:
            parser.error("--targets needs a part that has one, and does not go with --against")

    broken = False
    with tempfile.TemporaryDirectory(prefix="bench-") as folder:
        lengths = arguments.seconds, arguments.rounds
        bench = Bench(folder, arguments.seed, *lengths, arguments.policies, only_targets=arguments.targets)
        comparison = arguments.against and Comparison(bench, checkout_of(arguments.against, bench.folder))
        if not arguments.policies and (missing := rule_sets.KYVERNO.missing):
            print(f"Kyverno's policies are left out, since there is no {missing[0]}.")
        for name in names:
            try:
                part = importlib.import_module(f"{parts.__name__}.{name}")
                print(f"{name}: {part.__doc__.splitlines()[0]}", flush=True)
                if comparison:
                    part.compare(bench, comparison)
                else:
                    part.run(bench)
            except Exception as error:
                print(error if isinstance(error, BenchError) else traceback.format_exc(), file=sys.stderr)
                bench.rows.append(Row(name, "did not finish: see above", "", False))
                broken = True
    missed = any(row.met is False for row in bench.rows)
    if comparison:
        print(f"\n{aligned(comparison.lines())}\n\nAgainst {arguments.against}, by processor time. Above 1 is faster.")
        missed |= any(series.ratio < TOLERANCE for series in comparison.series.values())
    if bench.rows and not arguments.targets:
        print(f"\n{table(bench.rows)}")
    print(f"\nSeed {bench.seed}. {hardware()}. Policies, where not named: {bench.rules.name}.")
    if not comparison and (rows := list(target_rows(bench, names))):
        print(f"\nTargets\n\n{table(rows)}")
    return broken or (arguments.strict and missed)


if __name__ == "__main__":
    try:
        sys.exit(int(main()))
    except BenchError as error:
        sys.exit(str(error))
