"""Compares our results with the Kyverno CLI's on generated cases, and fails on a difference that is not documented.

A part is a module of this package with `compare(seed, count) -> Report`, and `COUNT` for its usual number of pairs.
"""

import argparse
import importlib
import sys
import time
from pathlib import Path

from tests.differential.report import SHOWN


def find_parts():
    return sorted(path.stem for path in Path(__file__).parent.glob("[a-z]*.py") if "\ndef compare(" in path.read_text())


def main():
    parts = find_parts()
    parser = argparse.ArgumentParser(prog="python -m tests.differential", description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(parts)} (default: all)")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--count", type=int, help="pairs for each part (default: the part's own number)")
    parser.add_argument("--show", type=int, default=SHOWN, help="differences to print for each part")
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(parts):
        parser.error(f"no such part: {', '.join(sorted(unknown))}")
    pairs = differences = 0
    for name in arguments.parts or parts:
        started = time.monotonic()
        part = importlib.import_module(f"tests.differential.{name}")
        report = part.compare(arguments.seed, arguments.count or part.COUNT)
        print(f"{name} ({time.monotonic() - started:.0f} s):", "\n".join(report.lines(arguments.show)), flush=True)
        pairs += report.pairs
        differences += len(report.faults)
    print(f"Seed {arguments.seed}: {pairs} pairs, {differences} undocumented differences or other faults")
    return 1 if differences or not pairs else 0


if __name__ == "__main__":
    sys.exit(main())
