"""Fuzz our parsers with atheris. Exits 1 if an input raises what it should not, or takes over a second."""

import argparse
import hashlib
import importlib
import multiprocessing
import os
import pkgutil
import random
import re
import shutil
import sys
import time
import traceback
from pathlib import Path

from tests.tools.programs import ROOT

SLOW = 1.0
"""Seconds of processor time, so that a busy machine makes no findings."""
HANG = 20


def instrument():
    """Every module now, since one that is imported on first use would be missed."""
    try:
        import atheris
    except ImportError:
        sys.exit("atheris is missing: run `make fuzz`, or install the extra `fuzz`")
    with atheris.instrument_imports(include=["proxy"]):
        for module in pkgutil.walk_packages([str(ROOT / "proxy")], "proxy."):
            if module.name != "proxy.__main__":
                importlib.import_module(module.name)


def attempt(target, data):
    """The kind of fault and its description, or None."""
    started = time.process_time()
    try:
        target.run(data)
    except Exception as error:
        place = traceback.extract_tb(error.__traceback__)[-1]
        kind = f"{type(error).__name__} at {place.filename}:{place.lineno}"
        return str(error) if place.name == "run_policy" else kind, traceback.format_exc(limit=-6)
    seconds = time.process_time() - started
    return ("slow", f"It took {seconds:.1f} s.\n") if seconds > SLOW else None


def fuzz(target, folder, seconds, seed):
    """Goes on after a finding, and keeps the shortest input of each kind. It ends the process."""
    import atheris

    from tests.fuzz.mutators import Mutator
    from tests.fuzz.seeds import LONGEST

    starts = [data for data in dict.fromkeys(target.seeds()) if len(data) <= LONGEST]
    rng, shortest, usual = random.Random(seed), {}, 100 + sum(map(len, starts)) / len(starts)
    mutator = Mutator(starts, lambda data: atheris.Mutate(data, len(data) + 32), rng)
    change = mutator.tree if target.is_tree else mutator.text

    def mutate(data, longest, _):
        # Long inputs crowd the corpus, and each costs as much as many short ones.
        afresh = rng.random() < (0.3 if len(data) < 2 * usual else 0.9)
        changed = change(rng.choice(starts) if afresh else data)
        return changed[:longest]

    def test(data):
        if (fault := attempt(target, data)) and len(data) < shortest.get(fault[0], LONGEST + 1):
            shortest[fault[0]] = len(data)
            file = folder / "findings" / hashlib.sha256(fault[0].encode()).hexdigest()[:8]
            file.write_bytes(data)
            file.with_suffix(".txt").write_text(fault[1], errors="replace")

    os.dup2(os.open(folder / "log", os.O_WRONLY | os.O_CREAT | os.O_TRUNC), sys.stderr.fileno())
    limits = [f"-max_total_time={seconds}", f"-max_len={LONGEST}", "-len_control=0", f"-timeout={HANG}"]
    output = ["-print_final_stats=1", f"-artifact_prefix={folder / 'findings'}/", str(folder / "corpus")]
    atheris.Setup([sys.argv[0], f"-seed={seed}", *limits, *output], test, custom_mutator=mutate)
    atheris.Fuzz()


def run_target(name, target, folder, seconds, seed):
    """Whether it found nothing."""
    shutil.rmtree(folder / "findings", ignore_errors=True)
    for part in ("findings", "corpus"):
        (folder / part).mkdir(parents=True, exist_ok=True)
    child = multiprocessing.get_context("fork").Process(target=fuzz, args=(target, folder, seconds, seed))
    child.start()
    child.join()
    runs = re.findall(rb"number_of_executed_units: (\d+)", (folder / "log").read_bytes())
    findings = sorted(file for file in (folder / "findings").iterdir() if not file.suffix)
    print(f"{name}: {int(runs[-1]) if runs else 0:,} inputs, {len(findings)} findings", flush=True)
    for file in findings:
        report = file.with_suffix(".txt")
        print(f"  {file}: {report.read_text().splitlines()[-1][:200] if report.exists() else 'see the log'}")
    if child.exitcode:
        print(f"  The fuzzer ended with status {child.exitcode}: see {folder / 'log'}")
    return not (findings or child.exitcode)


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.fuzz", description=__doc__)
    parser.add_argument("targets", nargs="*", metavar="TARGET", help="default: all")
    parser.add_argument("--seconds", type=int, default=300, help="for all the targets together (default 300)")
    parser.add_argument("--seed", type=int, default=random.randrange(1, 10**6), help="default: a fresh one")
    parser.add_argument("--folder", type=Path, default=Path("build/fuzz"), help="for the corpus and the findings")
    parser.add_argument("--replay", type=Path, metavar="FILE", help="run one input of one target, without atheris")
    arguments = parser.parse_args()
    if not arguments.replay:
        instrument()
    from tests.fuzz.seeds import cases
    from tests.fuzz.targets import TARGETS

    if unknown := [name for name in arguments.targets if name not in TARGETS]:
        parser.error(f"no target is named {unknown[0]}; there are {', '.join(TARGETS)}")
    chosen = {name: TARGETS[name] for name in arguments.targets or TARGETS}
    if arguments.replay:
        if len(chosen) != 1 or not arguments.replay.is_file():
            parser.error("--replay needs a file and one target")
        fault = attempt(*chosen.values(), arguments.replay.read_bytes())
        print(fault[1] if fault else "No finding.")
        return bool(fault)
    print(f"Seed {arguments.seed}, {len(cases()):,} policies to start from.", flush=True)
    share = arguments.seconds / sum(target.weight for target in chosen.values())
    clean = [
        run_target(name, target, arguments.folder / name, max(1, round(share * target.weight)), arguments.seed)
        for name, target in chosen.items()
    ]
    return not all(clean)


if __name__ == "__main__":
    sys.exit(int(main()))
