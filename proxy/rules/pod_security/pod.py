"""The parts of a Pod that the standards look at, and what a control reports about them."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Final, NamedTuple

from proxy.model.scope import Scope
from proxy.values.json import EMPTY, MISSING, Json, type_name
from proxy.values.kubernetes.workloads import CONTAINER_LISTS, TEMPLATE_PATHS

Map = Mapping[str, Json]

TEMPLATES: Final[Mapping[str, tuple[str, ...]]] = {**TEMPLATE_PATHS, "PodTemplate": ("template",)}
"""Where each built-in kind keeps its Pod."""


class MalformedPod(Exception):
    """A field has the wrong type, so nothing can be said in the Pod's favour."""


def map_in(parent: Map, key: str) -> Map:
    value = parent.get(key)
    if type(value) is dict:
        return value
    if value is None:
        return EMPTY
    raise MalformedPod(f"{key} must be a map, not {type_name(value)}")


def list_in(parent: Map, key: str, item_type: type) -> Sequence[Json]:
    value = parent.get(key)
    if value is None:
        return ()
    if type(value) is not list:
        raise MalformedPod(f"{key} must be a list, not {type_name(value)}")
    for item in value:
        if type(item) is not item_type:
            raise MalformedPod(f"each item of {key} must be {type_name(item_type())}, not {type_name(item)}")
    return value


class Holder:
    """A Pod's spec or one of its containers: something with a securityContext."""

    __slots__ = ("context", "fields", "group", "index")

    def __init__(self, fields: Map, group: str = "", index: int = 0) -> None:
        self.fields = fields
        context = fields.get("securityContext")
        self.context: Map = context if type(context) is dict else map_in(fields, "securityContext")
        self.group = group
        self.index = index

    def violation(self, field: str, value: Json = MISSING, *, like_pod: bool = False) -> "PodViolation":
        if not self.group:
            return PodViolation(f"spec.{field}", value)
        like_pod = like_pod and self.group == "containers"
        return PodViolation(f"spec.{self.group}[{self.index}].{field}", value, self.fields, like_pod)


class PodViolation(NamedTuple):
    field: str
    """As it would be in a Pod, also for a controller."""
    value: Json = MISSING
    """MISSING for a required field that is not set, and None for a field that may not be there at all."""
    container: Map | None = None
    like_pod: bool = False
    """Whether it is in `containers`, and the Pod's own field of this name falls short too."""


class Pod:
    __slots__ = ("_volumes", "annotations", "containers", "holders", "scope", "spec")

    def __init__(self, resource: Map, path: Sequence[str], scope: Scope) -> None:
        for key in path:
            resource = map_in(resource, key)
        fields = map_in(resource, "spec")
        self.scope = scope
        self.annotations = map_in(map_in(resource, "metadata"), "annotations")
        self.spec = Holder(fields)
        self.containers = [
            Holder(container, group, index)
            for group in CONTAINER_LISTS
            if group in fields
            for index, container in enumerate(scope.each(list_in(fields, group, dict)))
        ]
        self.holders = [self.spec, *self.containers]
        self._volumes: Sequence[Json] | None = None

    def volumes(self) -> Iterable[tuple[int, Map]]:
        """Each with its index."""
        if self._volumes is None:
            self._volumes = list_in(self.spec.fields, "volumes", dict)
        return enumerate(self.scope.each(self._volumes))
