"""Writes proxy/rules/patch/schema.json from the OpenAPI document of a running API server.

    kubectl get --raw /openapi/v2 | python -m tests.tools.generate_merge_schema

Use a cluster with no CRDs. Only what changes a merge is kept: merge keys, list types, atomic maps, fields that
hold an integer or a string, and the fields that lead to these.
"""

import json
import sys
from pathlib import Path
from typing import Any

TARGET = Path(__file__).parents[2] / "proxy" / "rules" / "patch" / "schema.json"

Definition = dict[str, Any]


def short(reference: str) -> str:
    """`core.v1.Pod` for `#/definitions/io.k8s.api.core.v1.Pod`."""
    return ".".join(reference.split(".")[-3:])


def describe(field: Definition, definitions: dict[str, Definition]) -> Definition:
    entry: Definition = {}
    reference = field.get("items", field).get("$ref")
    target = definitions[short(reference)] if reference else {}
    if reference:
        entry["of"] = short(reference)
    if field.get("type") != "array":
        if target.get("format") == "int-or-string":
            entry["intOrString"] = True
        if field.get("x-kubernetes-map-type", target.get("x-kubernetes-map-type")) == "atomic":
            entry["atomic"] = True
        return entry
    entry["list"] = field.get("x-kubernetes-list-type", "atomic")
    if keys := field.get("x-kubernetes-list-map-keys"):
        entry["keys"] = keys
    if "merge" in field.get("x-kubernetes-patch-strategy", "").split(","):
        merge_key = field.get("x-kubernetes-patch-merge-key")
        entry["merge"] = keys or ([merge_key] if merge_key else [])
    return entry


def prune(types: dict[str, Definition]) -> dict[str, Definition]:
    """Drops each field that says nothing and leads to nothing."""
    while True:
        pruned = {}
        for name, fields in types.items():
            entries = {
                field: {key: value for key, value in entry.items() if key != "of" or value in types}
                for field, entry in fields.items()
            }
            if kept := {field: entry for field, entry in entries.items() if entry}:
                pruned[name] = kept
        if pruned == types:
            return types
        types = pruned


def build(document: Definition) -> Definition:
    definitions = {short(name): definition for name, definition in document["definitions"].items()}
    if len(definitions) != len(document["definitions"]):
        raise SystemExit("two definitions share a short name")
    kinds = {}
    types = {}
    for name, definition in definitions.items():
        properties = definition.get("properties", {})
        if name.endswith("List") and "items" in properties:
            continue
        types[name] = {field: describe(value, definitions) for field, value in properties.items()}
        if "metadata" in properties:
            for kind in definition.get("x-kubernetes-group-version-kind", ()):
                kinds[f"{kind['group']}/{kind['version']}/{kind['kind']}".removeprefix("/")] = name
    for field in ("labels", "annotations"):
        types["meta.v1.ObjectMeta"][field]["strings"] = True
    types = prune(types)
    kinds = {kind: name for kind, name in kinds.items() if name in types}
    return {"kubernetes": document["info"]["version"], "kinds": kinds, "types": types}


def render(table: Definition) -> str:
    """One line for each kind and type, so that a new Kubernetes version gives a readable diff."""
    sections = [f'"kubernetes": {json.dumps(table["kubernetes"])}']
    for section in ("kinds", "types"):
        rows = (f'"{key}": {json.dumps(value, separators=(",", ":"))}' for key, value in sorted(table[section].items()))
        sections.append(f'"{section}": {{\n' + ",\n".join(rows) + "\n}")
    return "{\n" + ",\n".join(sections) + "\n}\n"


if __name__ == "__main__":
    TARGET.write_text(render(build(json.load(sys.stdin))))
