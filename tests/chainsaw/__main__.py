"""Runs Chainsaw tests (chainsaw-test.yaml) against admission-proxy, on a control plane that has no node.

    python -m tests.chainsaw --relax wording                    every admission test
    python -m tests.chainsaw --relax wording engine/autogen     those whose path holds this text
    python -m tests.chainsaw --relax wording --failed           those that failed in the last run
    python -m tests.chainsaw --attempt reports --only-attempted --also scan

The tests are copied first, since their scripts write beside them. A line of the results holds the test, its outcome,
the step that failed, the reason and notes. A test is unrunnable if its text asks for what is not here, or for a feature
that --attempt does not name.

Assertions are literal unless relaxed. The notes name each relaxation without which the test would have failed:
    --relax status    an assertion on a policy's status asks only that it be Ready
    --relax wording   a check of an error's text asks only that a webhook refused the request

Two more notes mark a pass that proves little. `other-error`: the expected error came from the API server, not from
a webhook. `admitted`: a write that should fail went through, and only its retry failed, which satisfies Chainsaw too.

Unlike Chainsaw, it waits for the proxy to see each policy, cuts sleeps short, and runs the proxy as an administrator.
"""

import argparse
import shlex
import shutil
import signal
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

import yaml

from tests.chainsaw.control_plane import ControlPlane
from tests.chainsaw.execution import Execution
from tests.chainsaw.failure import StepFailure
from tests.chainsaw.obstacles import FEATURES, obstacles
from tests.chainsaw.reading import load
from tests.chainsaw.results import Row, read_rows, summary, write_rows
from tests.support.proxy import COMMAND
from tests.tools.programs import ROOT


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add("filters", nargs="*", metavar="TEXT", help="run only the tests whose path holds one of these")
    add("--failed", action="store_true", help="run only what failed in --out, and keep its other lines")
    add("--every", type=int, default=1, metavar="N", help="run a sample: one test in N")
    add("--list", action="store_true", help="print which tests could run, and run none")
    add("--cases", type=Path, default=ROOT.parent / "shared" / "chainsaw", help="the folder of tests")
    add("--crds", type=Path, action="append", help="a folder of CRDs to install; repeats. Default: those in --cases")
    add("--out", type=Path, default=ROOT / "build" / "chainsaw.tsv", help="the results; the proxy's log goes beside")
    add("--proxy", default=shlex.join(COMMAND), help="the command, without `serve`")
    add("--serve-flags", default="", help="more flags for `serve`, as one word")
    add("--also", action="append", default=[], help="a command to run beside `serve`, with its flags, as one word")
    add("--exception-namespace", default="*", help="where PolicyExceptions count")
    add("--relax", action="append", default=[], choices=["status", "wording"])
    add("--attempt", action="append", default=[], choices=sorted({name for name, _, _ in FEATURES}))
    add("--only-attempted", action="store_true", help="leave out the tests that could run without --attempt")
    add("--workloads", action=argparse.BooleanOptionalAction, default=True, help="run the controllers that make Pods")
    add("--timeout", type=float, default=5, help="seconds that an operation is retried")
    add("--script-timeout", type=float, default=40, help="seconds that a script may take")
    add("--max-sleep", type=float, default=0.2, help="seconds that a sleep is cut to")
    options = parser.parse_args()
    if not options.cases.is_dir():
        parser.error(f"other projects' tests are not at {options.cases}: see docs/testing.md")
    if options.failed and not options.out.exists():
        parser.error(f"--failed needs the results of an earlier run, and {options.out} does not exist")
    options.crds = options.crds or [*options.cases.glob("*-crds"), *options.cases.glob("*/.chainsaw/crds")]
    return options


def obstacles_of(path, attempted):
    try:
        return obstacles(path, load(path)[0]["spec"], set(attempted))
    except (StepFailure, OSError, yaml.YAMLError) as error:
        return [f"cannot be read: {error}"]


def chosen_tests(options, earlier):
    """Their folders, from --cases."""
    names = [str(path.parent.relative_to(options.cases)) for path in sorted(options.cases.rglob("chainsaw-test.yaml"))]
    names = [name for name in names if any(text in name for text in options.filters or [""])]
    if options.failed:
        names = [name for name in names if name in earlier and earlier[name].outcome == "fail"]
    if options.only_attempted:
        names = [name for name in names if obstacles_of(options.cases / name / "chainsaw-test.yaml", ())]
    return names[:: options.every]


def main():
    options, plane = parse_arguments(), None
    rows = read_rows(options.out) if options.failed else {}
    names = chosen_tests(options, rows)
    if not names:
        print("no test failed" if options.failed and not options.filters else "no test is selected")
        return int(not options.failed)
    options.out.parent.mkdir(parents=True, exist_ok=True)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))
    with ExitStack() as stack:
        copy = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="chainsaw-"))) / "cases"
        for name in names:
            found = obstacles_of(options.cases / name / "chainsaw-test.yaml", options.attempt)
            if found or options.list:
                row = Row(name, "unrunnable" if found else "runnable", reason=", ".join(found))
            else:
                if plane is None:
                    shutil.copytree(options.cases, copy)
                    plane = ControlPlane(options, stack)
                plane.check_alive()
                row = Execution(plane, options, copy / name / "chainsaw-test.yaml").all_steps(name)
            rows[name] = row
            if options.list or row.outcome == "fail":
                print(*(" ".join(cell.split())[:300] for cell in row if cell), sep="  ", flush=True)
            if not options.list:
                write_rows(options.out, rows)
    print(summary(rows))
    return int(any(row.outcome == "fail" for row in rows.values()))


if __name__ == "__main__":
    sys.exit(main())
