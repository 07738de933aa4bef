"""Writes proxy/schemas/wire_form.json: how the API server writes the built-in kinds into a review.

    python -m tests.tools.generate_wire_table

Run `generate_kind_table` first. OpenAPI tells which maps are always there, but not which empty values are left out. So
an object of each kind, with every field empty, is sent to a webhook that refuses it.
"""

import json
import tempfile
from itertools import product

from tests.support.cluster import Cluster
from tests.support.review_recorder import recorded_objects
from tests.tools.generate_kind_table import EVERY_API, TARGET, group_versions, short

TABLE = json.loads(TARGET.read_text())
TYPES = TABLE["types"]
ZEROS = {"string": "", "integer": 0, "boolean": False}
UNSENT = ("apiVersion", "kind", "status", "managedFields", "ownerReferences")


def fields_of(name):
    entry = TYPES.get(name) if type(name) is str else None
    return entry.get("fields") if type(entry) is dict else None


def zero_of(entry, above, lists):
    """An empty value, or None where there is none. Lists of maps get one item, down to so many `lists` deep."""
    if fields := fields_of(entry):
        if entry in above:
            return None
        values = {
            name: zero_of(each, (*above, entry), lists) for name, each in fields.items() if above or name not in UNSENT
        }
        return {name: value for name, value in values.items() if value is not None}
    if type(entry) is str:
        return ZEROS.get(entry)
    if lists and fields_of(entry.get("items")):
        item = zero_of(entry["items"], above, lists - 1)
        return None if item is None else [item]
    return "" if "enum" in entry else None


def note_habits(name, sent, received, omitted, nulls):
    nulls.update((name, field) for field, value in received.items() if value is None)
    for field, value in sent.items():
        entry = TYPES[name]["fields"][field]
        if field not in received:
            omitted.update([(name, field)] if type(value) not in (dict, list) else ())
        elif type(value) is dict:
            note_habits(entry, value, received[field], omitted, nulls)
        elif type(value) is list and received[field]:
            note_habits(entry["items"], value[0], received[field][0], omitted, nulls)


def observed_habits(cluster):
    """The fields that are left out when they are empty, and those that are null when they are absent."""
    omitted, nulls = set(), set()
    with recorded_objects(cluster) as send:
        for (key, resource), lists in product(TABLE["resources"].items(), range(6)):
            if fields_of(resource["type"]):
                sent = zero_of(resource["type"], (), lists) | {"metadata": {"name": "zero", "generateName": ""}}
                envelope = {"apiVersion": key.rpartition("/")[0].removeprefix("/"), "kind": resource["kind"]}
                if received := send(sent | envelope):
                    note_habits(resource["type"], sent, received, omitted, nulls)
    return omitted, nulls


def build(cluster):
    (omitted, nulls), types = observed_habits(cluster), {}
    for path in group_versions(cluster):
        for reference, schema in cluster.request("GET", f"/openapi/v3/{path}").body["components"]["schemas"].items():
            name, properties = short(reference), schema.get("properties", {})
            if fields := fields_of(name):
                is_container = {field: type(each) is dict and "enum" not in each for field, each in fields.items()}
                optional = [
                    field for field in fields if is_container[field] and field not in schema.get("required", ())
                ]
                nullable = [field for field in fields if (name, field) in nulls]
                entry = {
                    "null": nullable,
                    "always": [field for field, each in properties.items() if each.get("default") == {}],
                    "omitEmpty": sorted(
                        {*optional, *(field for field in fields if (name, field) in omitted)} - {*nullable}
                    ),
                }
                types[name] = {key: value for key, value in entry.items() if value}
    return {name: entry for name, entry in sorted(types.items()) if entry}


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, Cluster(folder, apiserver_flags=EVERY_API) as running:
        rows = (f'"{name}": {json.dumps(entry, separators=(",", ":"))}' for name, entry in build(running).items())
        TARGET.with_name("wire_form.json").write_text("{\n" + ",\n".join(rows) + "\n}\n")
