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

from tests.bench import parts
from tests.bench.harness import Bench, Row
from tests.bench.load import BenchError


def table(rows):
    verdicts = {True: "met", False: "MISSED", None: ""}
    lines = [("Work", "Measured", "Target", ""), *((*row[:3], verdicts[row.met]) for row in rows)]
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
    parser.add_argument("--strict", action="store_true", help="exit 1 also when a target is missed")
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.parts if name not in known]:
        parser.error(f"no part is named {unknown[0]}; there are {', '.join(known)}")

    broken = False
    with tempfile.TemporaryDirectory(prefix="bench-") as folder:
        bench = Bench(folder, arguments.seed, arguments.seconds, arguments.rounds)
        for name in arguments.parts or known:
            try:
                part = importlib.import_module(f"{parts.__name__}.{name}")
                print(f"{name}: {part.__doc__.splitlines()[0]}", flush=True)
                part.run(bench)
            except Exception as error:
                print(error if isinstance(error, BenchError) else traceback.format_exc(), file=sys.stderr)
                bench.rows.append(Row(name, "did not finish: see above", "", False))
                broken = True
    print(f"\n{table(bench.rows)}\n\nSeed {bench.seed}. {hardware()}.")
    return broken or (arguments.strict and any(row.met is False for row in bench.rows))


if __name__ == "__main__":
    try:
        sys.exit(int(main()))
    except BenchError as error:
        sys.exit(str(error))
