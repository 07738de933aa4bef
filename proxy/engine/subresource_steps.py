"""Runs an object's rules on what a subresource changes in it.

A rule is shown the stored object with only the change that the API server will keep, so no other field of the request
can mislead it. Of a mutation's work, only what the subresource can carry goes into the patch.
"""

from collections.abc import Callable, Sequence
from typing import Final, NamedTuple

from proxy.engine.step import Step
from proxy.model.errors import EvaluationError
from proxy.model.lookup import ApiCall, ApiPath
from proxy.model.request import Request, Shape
from proxy.model.result import Outcome, worded
from proxy.model.rule import Phase, Rule
from proxy.model.scope import Scope
from proxy.model.subresources import CONTROL_PLANE_ACCOUNTS, CONTROL_PLANE_USERS, edits_pod, follows_into, parent_of
from proxy.policy.lookups.api_path import PathRefused, check_parts
from proxy.values.json import Json, dig, list_at, map_at, text_at
from proxy.values.wildcard import matches

_RESIZABLE: Final = ("containers", "initContainers")


class _Change(NamedTuple):
    before: Json
    after: Json


class _SubresourceReader(NamedTuple):
    change: Callable[[Scope], _Change | None]
    """None if the request changes nothing that the object's rules judge."""
    carry: Callable[[Json, _Change, Json], Json]
    """From the object that was sent, the change and its mutated `after`, the object to answer with."""


def with_parent_rules(
    shape: Shape, own: Sequence[Step], steps_for: Callable[[Shape], Sequence[Step]]
) -> Sequence[Step]:
    """`own` are the steps of the rules that match the subresource's requests as they are."""
    if edits_pod(shape):
        edit = _RESIZE if shape.subresource == "resize" else _EPHEMERAL
        return [_through(edit, step, shape) if _mutates_unaware(step.rule, shape) else step for step in own]
    parent = parent_of(shape)
    if parent is None:
        return own
    subresource = _SCALE if shape.subresource == "scale" else _METADATA
    added = {
        step.rule: _through(subresource, step, parent)
        for step in steps_for(parent)
        if not step.rule.policy.offline and follows_into(step.rule, shape)
    }
    steps = [*(step for step in own if step.rule not in added), *added.values()]
    return sorted(steps, key=lambda step: (step.rule.policy.name, step.rule.policy.namespace, step.rule.policy.kind))


def _mutates_unaware(rule: Rule, shape: Shape) -> bool:
    named = any(matches(target.subresource, shape.subresource) for target in rule.match.targets)
    return rule.phase is Phase.MUTATE and not (named or rule.policy.offline)


def _through(subresource: _SubresourceReader, step: Step, shape: Shape) -> Step:
    def run(scope: Scope) -> Outcome | None:
        change = subresource.change(scope)
        if change is None:
            return None
        restated = _restated(scope.request, shape, change)
        outcome = scope.supposing(step.run, restated, change.after, restated.raw)
        if outcome is None or outcome.patched is None:
            return outcome
        sent = scope.object
        patched = subresource.carry(sent, change, outcome.patched)
        return worded(outcome, restated)._replace(patched=None if patched == sent else patched)

    return Step(step.rule, run)


def _restated(request: Request, shape: Shape, change: _Change) -> Request:
    """`requestSubResource` still tells a rule how the change came."""
    kind = {"group": shape.group, "version": shape.version, "kind": shape.kind}
    objects = {"object": change.after, "oldObject": change.before}
    return request.changed({"kind": kind, "subResource": shape.subresource, **objects})


def _with_spec(value: Json, **fields: Json) -> Json:
    return {**map_at(value), "spec": {**map_at(value, "spec"), **fields}}


def _replicas(scale: Json) -> Json:
    return dig(scale, "spec", "replicas") or 0  # A Scale leaves out a zero.


def _scaling(scope: Scope) -> _Change | None:
    request, shape = scope.request, scope.request.shape
    before, after = _replicas(request.old_object), _replicas(scope.object)
    if before == after:
        return None
    name = text_at(request.raw, "name")
    if not (shape.namespace and name):
        raise EvaluationError("the request to scale names no object")
    try:
        path = check_parts(ApiPath(shape.group, shape.version, shape.resource, shape.namespace, name))
    except PathRefused as refusal:
        raise EvaluationError("the request to scale names no object", str(refusal)) from None
    stored = scope.fetch(ApiCall(path, scope.rule.policy.namespace, max_age=0), "the object to scale")
    return _Change(_with_spec(stored, replicas=before), _with_spec(stored, replicas=after))


def _carry_replicas(sent: Json, change: _Change, mutated: Json) -> Json:
    replicas = dig(mutated, "spec", "replicas")
    return sent if replicas in (None, _replicas(sent)) else _with_spec(sent, replicas=replicas)


def _relabelling(scope: Scope) -> _Change | None:
    user = scope.request.username
    if user in CONTROL_PLANE_USERS or user.startswith(CONTROL_PLANE_ACCOUNTS):
        return None
    stored = scope.request.old_object
    before, after = map_at(stored, "metadata"), map_at(scope.object, "metadata")
    changed = any(before.get(key) != after.get(key) for key in ("labels", "annotations", "ownerReferences"))
    held_up = not {*map(str, list_at(after, "finalizers"))} <= {*map(str, list_at(before, "finalizers"))}
    if not (changed or held_up):
        return None
    return _Change(stored, {**map_at(stored), "metadata": after})


def _carry_metadata(sent: Json, change: _Change, mutated: Json) -> Json:
    return {**sent, "metadata": map_at(mutated, "metadata")}


def _by_name(pod: Json, containers: str) -> dict[str, Json]:
    return {text_at(each, "name"): each for each in list_at(pod, "spec", containers)}


def _with_resources(pod: Json, resources_of: Callable[[str, str, Json], Json]) -> Json:
    """`resources_of` gets a container's list, its name and its resources."""

    def resized(containers: str, container: Json) -> Json:
        present = dig(container, "resources")
        resources = resources_of(containers, text_at(container, "name"), present)
        return container if resources in (None, present) else {**map_at(container), "resources": resources}

    lists = {key: list_at(pod, "spec", key) for key in _RESIZABLE}
    return _with_spec(pod, **{key: [resized(key, each) for each in found] for key, found in lists.items() if found})


def _resizing(scope: Scope) -> _Change:
    stored, asked = scope.request.old_object, {key: _by_name(scope.object, key) for key in _RESIZABLE}
    return _Change(stored, _with_resources(stored, lambda key, name, _: dig(asked[key], name, "resources")))


def _carry_amounts(sent: Json, change: _Change, mutated: Json) -> Json:
    """Only the amounts that the request changes. To add or drop another could alter the QoS class, which is refused."""
    stored, wanted = ({key: _by_name(pod, key) for key in _RESIZABLE} for pod in (change.before, mutated))

    def resources_of(key: str, name: str, asked: Json) -> Json:
        resources = dict(map_at(asked))
        for part in {"limits", "requests"} & resources.keys():
            old, new = (map_at(pod[key], name, "resources", part) for pod in (stored, wanted))
            resources[part] = {
                resource: amount if amount == old.get(resource) else new.get(resource, amount)
                for resource, amount in map_at(asked, part).items()
            }
        return resources or asked

    return _with_resources(sent, resources_of)


def _debugging(scope: Scope) -> _Change:
    stored, asked = scope.request.old_object, list_at(scope.object, "spec", "ephemeralContainers")
    return _Change(stored, _with_spec(stored, ephemeralContainers=asked))


def _carry_new_containers(sent: Json, change: _Change, mutated: Json) -> Json:
    """The API server refuses any change to an ephemeral container that is there already."""
    kept = _by_name(change.before, "ephemeralContainers").keys() & _by_name(sent, "ephemeralContainers").keys()
    asked, wanted = _by_name(sent, "ephemeralContainers"), _by_name(mutated, "ephemeralContainers")
    containers = [each if name in kept else wanted.get(name, each) for name, each in asked.items()]
    return _with_spec(sent, ephemeralContainers=containers) if containers else sent


_SCALE: Final = _SubresourceReader(_scaling, _carry_replicas)
_METADATA: Final = _SubresourceReader(_relabelling, _carry_metadata)
_RESIZE: Final = _SubresourceReader(_resizing, _carry_amounts)
_EPHEMERAL: Final = _SubresourceReader(_debugging, _carry_new_containers)
