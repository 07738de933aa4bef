"""Edits of a stored policy that would delete, or cut loose, what its rules have generated."""

from collections.abc import Iterator
from typing import Final

import orjson

from proxy.documents.fields import Fault, Problem
from proxy.values.json import Json, dig, list_at, map_at, text_at

_SELECTING: Final = ("match", "exclude", "context", "preconditions")
_NAMING: Final = ("apiVersion", "kind", "namespace", "name", "clone", "cloneList")
_WAY_ROUND: Final = "If that is meant, turn synchronize off, make the change, and turn it on again"


def destination_of(rule: Json) -> bytes:
    """Equal for two versions of a rule that name the same objects and sources."""
    generate = dig(rule, "generate")
    patterns = (generate, *list_at(generate, "foreach"))
    return orjson.dumps([[_plain(dig(each, key)) for key in _NAMING] for each in patterns], option=orjson.OPT_SORT_KEYS)


def edit_problems(old: Json, new: Json) -> Iterator[Problem]:
    """A slip in such an edit would delete objects all over the cluster. To remove a rule outright is no slip,
    and an edit that also gives the rule a new destination leaves the old objects where they are."""
    before, after = _generating_rules(old), _generating_rules(new)
    for name, rule in before.items():
        if not _is_synchronized(rule):
            continue
        same = [other for other, each in after.items() if destination_of(each) == destination_of(rule)]
        if name not in after and any(other not in before for other in same):
            message = f'to rename the synchronized rule "{name}" would delete its objects. {_WAY_ROUND}'
            yield Problem(Fault.INVALID, ("spec", "rules"), message, name)
        elif name in same and _is_synchronized(after[name]):
            index = list_at(new, "spec", "rules").index(after[name])
            for key in (key for key in _SELECTING if _plain(rule.get(key)) != _plain(after[name].get(key))):
                message = f"to change this in a synchronized rule could delete its objects. {_WAY_ROUND}"
                yield Problem(Fault.INVALID, ("spec", "rules", index, key), message, name)


def edit_warnings(old: Json, new: Json) -> list[str]:
    """They start with the words that Kyverno's users know."""
    after = _generating_rules(new)
    return [
        f'no synchronization will be performed to the old target resource upon policy updates (rule "{name}")'
        for name, rule in _generating_rules(old).items()
        if name in after and _is_synchronized(rule) and destination_of(rule) != destination_of(after[name])
    ]


def _generating_rules(policy: Json) -> dict[str, Json]:
    return {text_at(rule, "name"): rule for rule in list_at(policy, "spec", "rules") if _plain(dig(rule, "generate"))}


def _is_synchronized(rule: Json) -> bool:
    return map_at(rule, "generate").get("synchronize") is True


def _plain(value: Json) -> Json:
    """Without the empty fields that older versions of Kyverno wrote into stored policies."""
    if type(value) is dict:
        return {key: kept for key, item in value.items() if (kept := _plain(item)) is not None} or None
    return (list(map(_plain, value)) or None) if type(value) is list else value
