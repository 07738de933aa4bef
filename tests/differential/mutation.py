"""Strategic merges and JSON patches: our mutated object beside the one that `kyverno apply` writes."""

import json
import random
import re
import subprocess
import tempfile
from pathlib import Path
from typing import NamedTuple

from proxy.lang.template import as_text
from proxy.values.documents import parse_yaml
from tests.differential.mutation_cases import JsonPatches, Merges, Objects
from tests.differential.report import Report, same
from tests.support import reviews
from tests.support.rule_runs import NO_AUTOGEN, Run, load
from tests.support.tools import tool

COUNT = 6000
OBJECTS_A_PATCH = 4
PATCHES_A_RUN = 40
ERROR = "error"
CRASH = "crash"


class Case(NamedTuple):
    name: str
    mutate: dict
    bugs: set
    objects: list


def compare(seed, count):
    source = random.Random(seed)
    cases = [make_case(f"c{number}", source) for number in range(-(-count // OBJECTS_A_PATCH))]
    report = Report()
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
                report.record(text, ours, theirs, lambda pair=(case, ours, theirs): known_bug(*pair))
    return report


def make_case(name, source):
    kind = source.choice(["Pod"] * 6 + ["Deployment"] * 3 + ["Widget"])
    generator = (Merges if source.random() < 0.65 else JsonPatches)(source)
    objects = [Objects(source).make(kind, f"{name}-{number}") for number in range(OBJECTS_A_PATCH)]
    return Case(name, generator.make(kind), generator.bugs, objects)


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


def known_bug(case, ours, theirs):
    """A name from "Differences from Kyverno" in docs/mutation.md."""
    if theirs == CRASH:
        return "Kyverno crashes"
    if "$patch" in json.dumps(theirs):
        return "a directive is written to the object"
    if "patchStrategicMerge" in json.dumps(case.mutate):
        if same(unordered(ours), unordered(theirs)):
            return "patched items move to the front"
        if same(plain(ours), plain(theirs)):
            return "an empty map in the patch is lost"
    # A number that the author wrote in a JSON patch stays one on both sides.
    if ERROR not in (ours, theirs) and same(plain(with_text_labels(ours)), plain(with_text_labels(theirs))):
        return "a label or annotation becomes a number"
    return min(case.bugs, default=None)


def plain(resource):
    return unordered(without_empty(resource))


def with_text_labels(resource):
    metadata = dict(resource["metadata"])
    for field in metadata.keys() & {"labels", "annotations"}:
        metadata[field] = {key: None if value is None else as_text(value) for key, value in metadata[field].items()}
    return {**resource, "metadata": metadata}


def unordered(value, key=""):
    if isinstance(value, dict):
        return {key: unordered(child, key) for key, child in value.items()}
    if isinstance(value, list) and key not in ("args", "tolerations"):
        return sorted(map(unordered, value), key=lambda item: json.dumps(item, sort_keys=True))
    return value


def without_empty(value):
    if isinstance(value, dict):
        children = {key: without_empty(child) for key, child in value.items()}
        return {key: child for key, child in children.items() if child not in ({}, [])}
    return list(map(without_empty, value)) if isinstance(value, list) else value
