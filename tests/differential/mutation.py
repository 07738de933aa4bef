"""Strategic merges and JSON patches: our mutated object beside the one that `kyverno apply` writes."""

import json
import random
import re
import subprocess
import tempfile
from functools import partial
from pathlib import Path
from typing import NamedTuple

from proxy.documents.files import parse_yaml
from tests.differential.mutation_cases import ADDS_ONCE, NAMELESS, JsonPatches, Merges, Objects
from tests.differential.mutation_invariants import broken_invariants
from tests.differential.mutation_known import CAPS, CRASHES, Prediction
from tests.differential.report import Report, same
from tests.support import reviews
from tests.support.engine import NO_AUTOGEN, Run, load
from tests.tools.programs import tool

COUNT = 6000
OBJECTS_A_PATCH = 4
PATCHES_A_RUN = 40
ERROR = "error"
CRASH = "crash"


class Case(NamedTuple):
    name: str
    mutate: dict
    objects: list


def compare(seed, count):
    source = random.Random(seed)
    cases = [make_case(f"c{number}", source) for number in range(-(-count // OBJECTS_A_PATCH))]
    report = Report(CAPS)
    for start in range(0, len(cases), PATCHES_A_RUN):
        batch = cases[start : start + PATCHES_A_RUN]
        results = kyverno_results(batch)
        for case in batch:
            bundle = load(policy_for([case]))
            for resource in case.objects:
                run = Run(bundle, resource)
                ours = ERROR if run.status == ERROR else run.object
                theirs = results[resource["metadata"]["name"]]
                text = f"{json.dumps(case.mutate)}\n    on:      {resource}"
                report.record(text, ours, theirs, partial(known_bugs, case.mutate, resource, ours, theirs))
                if ours != ERROR:
                    report.violations += (
                        f"{text}\n    {each}" for each in broken_invariants(case.mutate, resource, ours)
                    )
    return report


def make_case(name, source):
    kind = source.choice(["Pod"] * 6 + ["Deployment"] * 3 + ["Widget"])
    generator = (Merges if source.random() < 0.65 else JsonPatches)(source)
    objects = [Objects(source).make(kind, f"{name}-{number}") for number in range(OBJECTS_A_PATCH)]
    mutate = generator.make(kind)
    if generator.bugs - {ADDS_ONCE, NAMELESS}:
        return make_case(name, source)  # What Kyverno makes of these cannot be told from what we make.
    if ADDS_ONCE in generator.bugs:
        objects = list(map(with_single_items, objects))
    return Case(name, mutate, objects)


def with_single_items(value):
    """With one container and one volume, to decide `+()` once for a list is to decide it for each item."""
    if not isinstance(value, dict):
        return value
    lists = ("containers", "initContainers", "volumes")
    return {key: child[:1] if key in lists else with_single_items(child) for key, child in value.items()}


def policy_for(cases):
    rules = [
        {
            "name": case.name,
            "match": {"any": [{"resources": {"kinds": [case.objects[0]["kind"]], "names": [f"{case.name}-*"]}}]},
            "mutate": case.mutate,
        }
        for case in cases
    ]
    return reviews.policy(annotations=NO_AUTOGEN, spec={"rules": rules})


def kyverno_results(cases):
    """Each object's mutated form by name, or ERROR, or CRASH."""
    objects = {resource["metadata"]["name"]: resource for case in cases for resource in case.objects}
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "policy.yaml").write_text(json.dumps(policy_for(cases)))
        (folder / "objects.yaml").write_text("\n---\n".join(map(json.dumps, objects.values())))
        command = [tool("kyverno"), "apply", "policy.yaml", "-r", "objects.yaml", "-o", "out"]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
        if "panic:" in done.stderr:
            return _split(cases)
        if f"Applying {len(cases)} policy rule" not in done.stdout or "Policies Skipped" in done.stdout:
            raise RuntimeError(f"Kyverno did not run the policy:\n{done.stdout}{done.stderr}")
        failed = set(re.findall(r"-> resource default/\w+/(\S+)\s+error:", done.stdout))
        written = {
            path.name.removesuffix("-mutated.yaml"): parse_yaml(path.read_text()) for path in folder.glob("out/*")
        }
    return {name: ERROR if name in failed else written.get(name, resource) for name, resource in objects.items()}


def _split(cases):
    """Narrows a crash down to the object that causes it."""
    if len(cases) > 1:
        return kyverno_results(cases[::2]) | kyverno_results(cases[1::2])
    (case,) = cases
    if len(case.objects) == 1:
        return {case.objects[0]["metadata"]["name"]: CRASH}
    results = [kyverno_results([case._replace(objects=[resource])]) for resource in case.objects]
    return {name: result for each in results for name, result in each.items()}


def known_bugs(mutate, resource, ours, theirs):
    """Names from docs/differences.md#mutation, if they account for the whole difference."""
    if theirs == CRASH:
        return CRASHES
    if ours == ERROR:
        return None
    prediction = Prediction(mutate, resource, ours)
    return prediction.bugs if same(prediction.value, theirs) else None
