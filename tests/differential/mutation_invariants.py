"""What docs/mutation.md promises of a strategic merge, checked without Kyverno.

The prediction of Kyverno's output reorders lists and drops empty maps, so it cannot see a fault of ours in either.
"""

import json

from tests.differential.mutation_known import MERGE_KEYS, field_of, identity, is_anchored, merges_of, selects
from tests.differential.report import same


def broken_invariants(mutate, resource, ours):
    patches = merges_of(mutate, resource)
    if not patches or same(resource, ours):
        return []
    keys = {"finalizers": ()} if resource["kind"] == "Widget" else MERGE_KEYS
    return list(_in_map(patches, resource, ours, keys, ""))


def _in_map(patches, before, after, keys, path):
    if any("$patch" in patch for patch in patches):
        return
    for field in before.keys() | after.keys() | {field_of(key) for patch in patches for key in patch}:
        place, old, new = f"{path}/{field}", before.get(field), after.get(field)
        wanted = [value for patch in patches for key, value in patch.items() if _writes(key, value, field, before)]
        if not wanted:
            if (field in before) != (field in after) or not same(old, new):
                yield f"{place} changed, and the patch does not write it"
        elif wanted[-1] == {} and new is None:
            yield f"the empty map at {place} is lost"
        elif isinstance(new, dict) and all(isinstance(value, dict) for value in wanted):
            yield from _in_map(wanted, old or {}, new, keys, place)
        elif field in keys and isinstance(new, list) and '"replace"' not in json.dumps(wanted):
            yield from _in_list([entry for each in wanted for entry in each], old or [], new, keys, place)


def _writes(key, value, field, before):
    if key == f"({field})":
        return "+(" in json.dumps(value)
    return key == field or (key == f"+({field})" and field not in before)


def _in_list(entries, before, after, keys, path):
    own_keys = keys[path.rpartition("/")[2]]
    old, new = ({identity(item, own_keys): item for item in items} for items in (before, after))
    order, place = list(old), 0
    entries = [entry for entry in entries if "<(" not in json.dumps(entry)]
    for key in (identity(entry, own_keys) for entry in entries if not is_anchored(entry)):
        if key not in order:
            order.insert(place, key)
        place = order.index(key) + 1
    if list(new) != [key for key in order if key in new]:
        yield f"the items of {path} are in the order {list(new)}, and not {order}"
    for key in order if own_keys else ():
        own = [
            entry
            for entry in entries
            if (key in old and selects(entry, old[key]) if is_anchored(entry) else identity(entry, own_keys) == key)
        ]
        if key in new:
            yield from _in_map(own, old.get(key, {}), new[key], keys, f"{path}/{key}")
        elif not any(entry.get("$patch") == "delete" for entry in own):
            yield f"{path} lacks the item {key}"
