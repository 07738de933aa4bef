"""`make memory`"""

import argparse
import dataclasses
import sys
import tempfile

from proxy.server.http.listener import fit_open_files
from tests.memory.check import run
from tests.memory.scenery import Scale


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.memory", description=sys.modules[__package__].__doc__)
    for each in dataclasses.fields(Scale):
        parser.add_argument(f"--{each.name.replace('_', '-')}", type=int, default=each.default)
    scale = Scale(**vars(parser.parse_args()))
    fit_open_files(scale.idle_connections + scale.unfinished_heads)
    with tempfile.TemporaryDirectory(prefix="memory-") as folder:
        report = run(folder, scale)
    print(f"Peak memory: {_mib(report.peak)} of {_mib(report.limit)}, and {_mib(report.settled)} before the floods")
    print("Most charged:", ", ".join(f"{use} {_mib(size)}" for use, size in report.charged.items()))
    print(f"Probes: {len(report.probes)}, the slowest in {max(report.probes):.2f} s")
    print(f"Right verdicts for the bystander: {report.right_verdicts}")
    print("Flooding reviews:", ", ".join(f"{count:,} {outcome}" for outcome, count in report.floods.most_common()))
    for fault in report.faults:
        print("FAULT", fault)
    return bool(report.faults)


def _mib(size):
    return f"{size / 2**20:.0f} MiB"


sys.exit(main())
