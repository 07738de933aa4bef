"""Runs the chart's Pods under a real kubelet, stage by stage."""

import argparse
import signal
import sys
import time
import traceback
from contextlib import ExitStack, suppress

from tests.node import machine
from tests.node.site import Site, released_sources
from tests.node.stages import STAGES
from tests.tools.programs import ROOT


def run(name, site):
    """Whether it passed."""
    began = time.monotonic()
    print(f"{name}: running", flush=True)
    try:
        STAGES[name](site)
    except Exception:
        traceback.print_exc()
        site.save_logs(folder := machine.RUN / "failed" / name)
        print(site.describe(), f"{name}: FAILED. The Pods' logs are in {folder}", sep="\n", flush=True)
        return False
    print(f"{name}: passed in {time.monotonic() - began:.0f} s", flush=True)
    return True


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.node", description=__doc__)
    parser.add_argument("stages", nargs="*", metavar="STAGE", help=f"default: {' '.join(STAGES)}")
    parser.add_argument("--keep", action="store_true", help="keep the cluster until Ctrl-C, for later runs to use")
    parser.add_argument("--slow-probes", action="store_true", help="give Pods minutes to answer, on a busy machine")
    arguments = parser.parse_args()
    names = arguments.stages or list(STAGES)
    if unknown := set(names) - STAGES.keys():
        parser.error(f"no such stage: {', '.join(sorted(unknown))}")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with ExitStack() as stack:
        if not machine.is_running():
            machine.build_guest()
            # Before the boot, since even an idle guest takes much of the processor.
            for project in (ROOT, released_sources()) if "upgrade" in names else (ROOT,):
                machine.build_image(project)
            began = time.monotonic()
            stack.enter_context(machine.boot())
            print(f"The node is ready after {time.monotonic() - began:.0f} s", flush=True)
        site = Site(slow_probes=arguments.slow_probes)
        failed = [name for name in names if not run(name, site)]
        print(f"{len(names) - len(failed)} of {len(names)} stages passed", *failed, sep="\n  failed: ", flush=True)
        if arguments.keep:
            print(f"Kept until Ctrl-C: export KUBECONFIG={machine.RUN / 'kubeconfig'}", flush=True)
            with suppress(KeyboardInterrupt):
                signal.pause()
    return 1 if failed else 0


sys.exit(main())
