"""Rules for Pods, written again for the controllers that make Pods."""

import re
from collections.abc import Callable, Sequence
from typing import Final, NamedTuple

from proxy.documents.fields import Field
from proxy.policy.classic.raw_rule import descriptions, kinds_in
from proxy.policy.match.kind_pattern import KindPattern, parse_kind
from proxy.values.json import Json, dig, list_at
from proxy.values.kubernetes.plurals import plural_of
from proxy.values.kubernetes.workloads import TEMPLATE_PATHS
from proxy.values.suggest import suggestion

ANNOTATION: Final = "pod-policies.kyverno.io/autogen-controllers"
_CONTROLLERS: Final = tuple(kind for kind in TEMPLATE_PATHS if kind != "Pod")
_GROUPS: Final = dict.fromkeys(_CONTROLLERS, "apps") | {"Job": "batch", "CronJob": "batch", "ReplicationController": ""}
_LONGEST_NAME: Final = 63
_SECTIONS: Final = ("match", "exclude")
_ABSOLUTE_REFERENCE: Final = re.compile(r"(?<!\\)\$\([<>!=]*/")


class Variant(NamedTuple):
    prefix: str
    kinds: tuple[str, ...]
    path: tuple[str, ...]
    implied: bool

    def name_for(self, rule: str) -> str:
        return f"{self.prefix}-{rule}"[:_LONGEST_NAME]

    def selection_of(self, rule: Json) -> Json:
        """The rule's `match` and `exclude`, with these kinds in the place of Pod."""
        return {key: self._retargeted(rule[key]) for key in _SECTIONS if rule.get(key)}

    def body_of(self, rule: Json) -> Json:
        path = ".".join(self.path)
        roots = ("object", "oldObject") if dig(rule, "validate", "cel") else ("request.object", "request.oldObject")

        def moved(text: str) -> str:
            for part in ("spec", "metadata"):
                for root in roots:
                    text = text.replace(f"{root}.{part}", f"{root}.{path}.{part}")
            return text

        shifted = {key: self._shifted(rule[key]) for key in ("validate", "mutate") if rule.get(key)}
        return {**_with_texts({**rule, **shifted}, moved), "name": self.name_for(rule["name"])}

    def _retargeted(self, group: Json) -> Json:
        if group is None:
            return None
        result = {key: [self._retargeted(item) for item in group[key]] for key in ("any", "all") if group.get(key)}
        if _names_pod(list_at(group, "resources", "kinds")):
            return {**group, **result, "resources": {**group["resources"], "kinds": list(self.kinds)}}
        return {**group, **result}

    def _shifted(self, body: Json, whole_object: bool = True) -> Json:
        """Patterns and patches that describe the whole Pod move down to the template."""
        result = dict(body)
        if body.get("patchStrategicMerge"):
            result["patchStrategicMerge"] = self._nested(body["patchStrategicMerge"])
        if whole_object and body.get("pattern"):
            result["pattern"] = self._nested(body["pattern"])
        if whole_object and body.get("anyPattern"):
            result["anyPattern"] = [self._nested(pattern) for pattern in body["anyPattern"]]
        if body.get("foreach"):
            result["foreach"] = [
                self._shifted(item, whole_object and item.get("elementScope") is False) for item in body["foreach"]
            ]
        return result

    def _nested(self, value: Json) -> Json:
        root = "".join(f"{key}/" for key in self.path)
        value = _with_texts(value, lambda text: _ABSOLUTE_REFERENCE.sub(rf"\g<0>{root}", text))
        for key in reversed(self.path):
            value = {key: value}
        return value


def variants_of(metadata: Field, rules: Sequence[Json], *, offline: bool) -> list[Variant]:
    """One rule that names or labels its objects, or mixes kinds, turns autogen off for the whole policy."""
    annotation = metadata["annotations"][ANNOTATION]
    asked = [kind.strip() for kind in annotation.text().split(",") if kind.strip()]
    implied = not annotation or asked == ["all"]
    kinds = _CONTROLLERS if implied else [kind for kind in asked if kind != "none"]
    for kind in kinds:
        if kind not in _CONTROLLERS and (near := suggestion(kind, _CONTROLLERS)):
            raise annotation.error(f'unknown controller "{kind}"{near}')
    if any(map(_forbids_autogen, rules)) or not any(map(_asks_for_autogen, rules)):
        return []
    # ReplicaSets are left out only to spare the webhook their traffic.
    implied = implied and not offline and not any(map(_names_replica_sets, rules))
    others = tuple(_in_its_group(kind) for kind in kinds if kind != "CronJob")
    found = [Variant("autogen", others, TEMPLATE_PATHS["Deployment"], implied)] if others else []
    if "CronJob" in kinds:
        found.append(Variant("autogen-cronjob", (_in_its_group("CronJob"),), TEMPLATE_PATHS["CronJob"], implied))
    return found


def is_for_pods(rule: Json) -> bool:
    matched, excluded = (kinds_in(rule, section) for section in _SECTIONS)
    return _names_pod(matched) and (not excluded or _names_pod(excluded)) and not rule["name"].startswith("autogen-")


def _in_its_group(kind: str) -> str:
    """A custom kind may share a built-in controller's name, and keep its Pods elsewhere."""
    return f"{_GROUPS[kind]}/*/{kind}" if kind in _GROUPS else kind


def _names_replica_sets(rule: Json) -> bool:
    return any(not kind.subresource for kind in _meaning(kinds_in(rule, "match"), "apps", "ReplicaSet"))


def _names_pod(kinds: list[Json]) -> bool:
    return any(not kind.subresource for kind in _pod_kinds(kinds))


def _pod_kinds(kinds: list[Json]) -> list[KindPattern]:
    return _meaning(kinds, "", "Pod")


def _meaning(kinds: list[Json], group: str, name: str) -> list[KindPattern]:
    """Those that mean this kind or a subresource of it."""
    try:
        parsed = [parse_kind(kind) for kind in kinds if type(kind) is str]
    except ValueError:
        return []  # The rule's `match` reports it.
    return [kind for kind in parsed if kind.kind in (name, plural_of(name)) and kind.group in (group, "*")]


def _asks_for_autogen(rule: Json) -> bool:
    """Only a bare kind does, so a policy that says `v1/Pod` throughout is for Pods alone."""
    return any(kind in ("Pod", *_CONTROLLERS) for section in _SECTIONS for kind in kinds_in(rule, section))


def _forbids_autogen(rule: Json) -> bool:
    if dig(rule, "generate") or _patches_by_path(dig(rule, "mutate")):
        return True
    return any(
        any(each.get(key) for key in ("name", "names"))
        or any(each.get(key) is not None for key in ("selector", "annotations"))
        or (len(list_at(each, "kinds")) > 1 and _pod_kinds(each["kinds"]))
        for section in _SECTIONS
        for each in descriptions(rule, section)
    )


def _patches_by_path(mutation: Json) -> bool:
    return bool(dig(mutation, "patchesJson6902")) or any(map(_patches_by_path, list_at(mutation, "foreach")))


def _with_texts(value: Json, change: Callable[[str], str]) -> Json:
    if type(value) is dict:
        return {change(key): _with_texts(child, change) for key, child in value.items()}
    if type(value) is list:
        return [_with_texts(item, change) for item in value]
    return change(value) if type(value) is str else value
