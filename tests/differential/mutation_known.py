"""Kyverno's listed bugs in mutation, as a prediction of its output from ours. Its output is never adjusted."""

import copy
import json
import re
from fnmatch import fnmatchcase

from proxy.documents.files import parse_yaml
from tests.differential.mutation_cases import NAMELESS

MOVED = "patched items move to the front"
EMPTY_MAP = "an empty map in the patch is lost"
EMPTY_LIST = "a deletion from an absent list leaves an empty one"
NUMBER = "a label or annotation becomes a number"
DIRECTIVE = "a directive is written to the object"
CRASHES = "Kyverno crashes"
CAPS = {MOVED: 0.08, NUMBER: 0.02, EMPTY_LIST: 0.02, CRASHES: 0.001}

MERGE_KEYS = {
    "containers": ("name",),
    "initContainers": ("name",),
    "env": ("name",),
    "volumes": ("name",),
    "volumeMounts": ("mountPath",),
    "ports": ("containerPort", "protocol"),
    "finalizers": (),
}
"""Of the lists that the cases have. They are written out here, so that a fault in the product's table shows."""

_ANCHOR = re.compile(r"([+<]?)\((.*)\)")


def field_of(key):
    return found[2] if (found := _ANCHOR.fullmatch(key)) else key


def identity(item, keys):
    return tuple(item.get(key) for key in keys) if keys else item


def is_anchored(entry):
    return isinstance(entry, dict) and any(_ANCHOR.fullmatch(key) or is_anchored(entry[key]) for key in entry)


def is_plain_deletion(entry):
    return isinstance(entry, dict) and entry.get("$patch") == "delete" and not is_anchored(entry)


def selects(entry, item):
    """Whether an anchored entry is for this item. The cases have only wildcards, `!` and `|` in conditions."""

    def holds(pattern, value):
        if isinstance(pattern, dict):
            return value is not None
        terms = [term.strip() for term in pattern.split("|")]
        return value is not None and any(fnmatchcase(value, term.lstrip("!")) != term.startswith("!") for term in terms)

    return all(holds(pattern, item.get(key[1:-1])) for key, pattern in entry.items() if key.startswith("("))


def merges_of(mutate, resource):
    """The strategic merges that a rule makes, in turn, with each element's name filled in."""
    if "foreach" not in mutate:
        return [mutate["patchStrategicMerge"]] if "patchStrategicMerge" in mutate else []
    (loop,) = mutate["foreach"]
    if "patchStrategicMerge" not in loop:
        return []
    elements = resource
    for key in loop["list"].split(".")[2:]:
        elements = elements[key]
    text = json.dumps(loop["patchStrategicMerge"])
    patches = [json.loads(text.replace("{{ element.name }}", element["name"])) for element in elements]
    return patches if loop.get("order") == "Ascending" else patches[::-1]


class Prediction:
    """`value` is what Kyverno makes of `resource` if `ours` is right, and `bugs` why that differs."""

    def __init__(self, mutate, resource, ours):
        self.bugs = set()
        self.value = copy.deepcopy(ours)
        self._has_keys = resource["kind"] != "Widget"
        for patch in merges_of(mutate, resource):
            self._map(patch, resource, self.value)
            for field, texts in patch.get("metadata", {}).items():
                for key, value in texts.items() if isinstance(texts, dict) else ():
                    if str(value).startswith("{{ length(") and field_of(key) not in resource["metadata"].get(field, ()):
                        self._retype(field, field_of(key))
        for found in re.finditer(r"/metadata/(\w+)/([^'\n]+)'?\n  value: \{\{", mutate.get("patchesJson6902", "")):
            self._retype(found[1], found[2].replace("~1", "/"))

    def _retype(self, field, key):
        texts = self.value["metadata"].get(field, {})
        if isinstance(texts.get(key), str) and not isinstance(value := parse_yaml(texts[key]), str):
            texts[key] = value
            self.bugs.add(NUMBER)

    def _map(self, patch, before, after):
        for key, wanted in patch.items():
            field = field_of(key)
            if key[0] in "(<" or (key[0] == "+" and field in before):
                continue
            if wanted == {} and field not in before and after.get(field) == {}:
                del after[field]
                self.bugs.add(EMPTY_MAP)
            elif isinstance(wanted, dict) and isinstance(after.get(field), dict):
                self._map(wanted, before.get(field) or {}, after[field])
            elif isinstance(wanted, list) and wanted:
                self._list(field, wanted, before, after)

    def _list(self, field, entries, before, after):
        if field == "tolerations" and "(key)" in entries[0]:
            if after.get(field) != before.get(field):
                after[field] = before[field]
                self.bugs.add(NAMELESS)
            return
        if field not in MERGE_KEYS or "<(" in json.dumps(entries):
            return
        if field not in after:
            if self._has_keys and all(map(is_plain_deletion, entries)):
                after[field] = []
                self.bugs.add(EMPTY_LIST)
            return
        if not self._has_keys and field != "finalizers":
            for entry, item in zip(entries, after[field], strict=False):
                self._map(entry, {}, item)
            return
        if {"$patch": "replace"} in entries:
            if field not in before:
                after[field] = [{"$patch": "replace"}]
                self.bugs.add(DIRECTIVE)
            else:
                for entry, item in zip(entries, after[field], strict=False):
                    self._map(entry, {}, item)
            return
        if field == "ports":
            return  # A list with two merge keys keeps its order.
        keys = MERGE_KEYS[field]
        old = {identity(item, keys): item for item in before.get(field, ())}
        new = {identity(item, keys): item for item in after[field]}
        front = []
        for entry in entries:
            chosen = [key for key in old if selects(entry, old[key])] if is_anchored(entry) else [identity(entry, keys)]
            for key in chosen:
                if key in new:
                    front.append(new.pop(key))
                    if keys:
                        self._map(entry, old.get(key, {}), front[-1])
        if (moved := [*front, *new.values()]) != after[field]:
            after[field] = moved
            self.bugs.add(MOVED)
