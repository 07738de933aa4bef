"""Runs validate rules over objects in the Kyverno CLI and in our engine."""

import json
import subprocess
import tempfile
from pathlib import Path

from tests.support.engine import Engine, thing
from tests.support.reviews import policy
from tests.tools.programs import tool


def verdicts(rules, specs):
    """For each rule and each object: their indices, our status and Kyverno's. None stands for no result."""
    policies = [policy(f"p{index}", kinds=["Thing"], **rule) for index, rule in enumerate(rules)]
    things = [thing(spec, name=f"t{index}") for index, spec in enumerate(specs)]
    theirs = _kyverno(policies, things)
    for row, document in enumerate(policies):
        engine = Engine(document, broken=True)
        for column, each in enumerate(things):
            ours = None if engine.bundle.findings else engine.status(each)
            yield row, column, ours and str(ours), theirs.get((f"p{row}", f"t{column}"))


def our_verdict(rule, spec):
    return str(Engine(policy(kinds=["Thing"], **rule)).status(thing(spec)))


def _kyverno(policies, things):
    with tempfile.TemporaryDirectory() as folder:
        for name, documents in (("policies.yaml", policies), ("things.yaml", things)):
            Path(folder, name).write_text("\n---\n".join(map(json.dumps, documents)))
        command = [tool("kyverno"), "apply", "policies.yaml", "-r", "things.yaml", "-p", "--output-format", "json"]
        run = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    if "panic:" in run.stderr:
        return _without_the_crash(policies, things)
    reports = [json.loads(line) for line in run.stdout.splitlines() if line.startswith("{")]
    return {
        (result["policy"], result["resources"][0]["name"]): result["result"]
        for report in reports
        for result in report.get("results") or []
    }


def _without_the_crash(policies, things):
    if len(policies) == 1:
        return {(policies[0]["metadata"]["name"], each["metadata"]["name"]): "crash" for each in things}
    middle = len(policies) // 2
    return _kyverno(policies[:middle], things) | _kyverno(policies[middle:], things)
