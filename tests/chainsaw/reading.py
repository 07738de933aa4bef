"""Reading a test: its operations, and the objects that each names."""

import re
from typing import NamedTuple

import yaml

from proxy.policy.kind_registry import KYVERNO_GROUPS
from tests.chainsaw.assertions import render
from tests.chainsaw.failure import FinalFailure


class Operation(NamedTuple):
    step: str
    phase: str
    verb: str
    arguments: dict
    bindings: list


class ManifestLoader(yaml.CSafeLoader):
    """Leaves dates and `=` as text, as Kubernetes does."""


for tag in ("timestamp", "value"):
    ManifestLoader.add_constructor(f"tag:yaml.org,2002:{tag}", ManifestLoader.construct_yaml_str)


def load(path):
    return [each for each in yaml.load_all(path.read_text(), ManifestLoader) if isinstance(each, dict)]


def is_policy(item):
    return item.get("apiVersion", "").split("/")[0] in KYVERNO_GROUPS


def seconds(duration):
    units = {"ms": 0.001, "s": 1, "m": 60, "h": 3600}
    return sum(float(number) * units[unit] for number, unit in re.findall(r"([\d.]+)(ms|s|m|h)", duration))


def operations(path, spec):
    """Yields each in the order of the file, with step templates expanded."""
    for number, step in enumerate(spec["steps"], 1):
        entries = step.get("bindings", [])
        name = step.get("name", f"step-{number}")
        if use := step.get("use"):
            step = load(path.parent / use["template"].lstrip("/"))[0]["spec"]
            entries = step.get("bindings", []) + entries + use.get("with", {}).get("bindings", [])
        for phase in ("try", "finally", "cleanup"):
            for operation in step.get(phase) or []:
                verb = next(key for key, value in operation.items() if isinstance(value, dict))
                yield Operation(name, phase, verb, operation[verb], entries + operation[verb].get("bindings", []))


def documents(folder, arguments, bindings):
    if "file" in arguments:
        files = sorted(folder.glob(render(arguments["file"], bindings)))
        if not files:
            raise FinalFailure(f"no file {arguments['file']}")
        return [item for file in files for each in load(file) for item in each.get("items", [each])]
    if "resource" in arguments:
        return [arguments["resource"]]
    ref = arguments.get("ref", arguments)
    metadata = {key: ref[key] for key in ("name", "namespace", "labels") if key in ref}
    return [{"apiVersion": ref["apiVersion"], "kind": ref["kind"], "metadata": metadata}] if "kind" in ref else []


def command_line(arguments):
    return arguments.get("content") or " ".join([arguments["entrypoint"], *arguments.get("args", [])])
