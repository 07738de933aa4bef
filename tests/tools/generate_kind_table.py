"""Writes proxy/schemas/built_in.json from an API server that has every API switched on.

    python -m tests.tools.generate_kind_table

It keeps each resource's names, and the name and type of each field. Descriptions and validation are left out.
"""

import json
import tempfile

from proxy.schemas.openapi import compact
from tests.support.cluster import Cluster
from tests.tools.programs import ROOT

TARGET = ROOT / "proxy/schemas/built_in.json"
EVERY_API = ("--runtime-config=api/all=true", "--feature-gates=AllAlpha=true,AllBeta=true")


def short(reference):
    """`core.v1.Pod` for `#/components/schemas/io.k8s.api.core.v1.Pod`."""
    return ".".join(reference.split(".")[-3:])


def group_versions(cluster):
    groups = cluster.request("GET", "/apis").body["groups"]
    return ["api/v1", *(f"apis/{version['groupVersion']}" for group in groups for version in group["versions"])]


def build(cluster):
    types, type_of_kind, listed = {}, {}, []
    for path in group_versions(cluster):
        group, _, version = path.partition("/")[2].rpartition("/")
        for name, schema in cluster.request("GET", f"/openapi/v3/{path}").body["components"]["schemas"].items():
            if not (name.endswith("List") and "items" in schema.get("properties", ())):
                types[short(name)] = "quantity" if name.endswith(".Quantity") else compact(schema, short)
            for each in schema.get("x-kubernetes-group-version-kind", ()):
                type_of_kind[each["group"], each["version"], each["kind"]] = short(name)
        listed += [(group, version, each) for each in cluster.request("GET", f"/{path}").body["resources"]]
    resources = {}
    for group, version, each in sorted(listed, key=lambda row: row[2]["name"]):
        plural, _, subresource = each["name"].partition("/")
        body = type_of_kind.get((each.get("group", group), each.get("version", version), each["kind"]), "any")
        key = f"{group}/{version}/{plural}"
        if subresource:
            resources[key]["subresources"][subresource] = body
        else:
            names = {"kind": each["kind"], "shortNames": each.get("shortNames", [])}
            resources[key] = {**names, "namespaced": each["namespaced"], "type": body, "subresources": {}}
    version = cluster.request("GET", "/version").body
    return {"kubernetes": f"{version['major']}.{version['minor']}", "resources": resources, "types": types}


def render(table):
    """One line for each resource and type, so that a new Kubernetes version gives a readable diff."""
    sections = [f'"kubernetes": {json.dumps(table["kubernetes"])}']
    for section in ("resources", "types"):
        rows = (f'"{key}": {json.dumps(value, separators=(",", ":"))}' for key, value in sorted(table[section].items()))
        sections.append(f'"{section}": {{\n' + ",\n".join(rows) + "\n}")
    return "{\n" + ",\n".join(sections) + "\n}\n"


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, Cluster(folder, apiserver_flags=EVERY_API) as running:
        TARGET.write_text(render(build(running)))
