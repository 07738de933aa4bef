"""The workload that an object belongs to: the last of its chain of controllers."""

from typing import Final, NamedTuple

from proxy.values.json import Json, dig, list_at, text_at

_LONGEST_CHAIN: Final = 8
"""Anyone can write owner references, so a chain may be a circle."""


class ObjectName(NamedTuple):
    kind: str
    name: str

    @classmethod
    def of(cls, value: Json) -> "ObjectName":
        name = text_at(value, "metadata", "name") or text_at(value, "metadata", "generateName")
        return cls(text_at(value, "kind"), name)

    def __str__(self) -> str:
        return f"{self.kind}/{self.name}"


def controller_of(value: Json) -> ObjectName | None:
    for reference in list_at(value, "metadata", "ownerReferences"):
        if dig(reference, "controller") is True:
            return ObjectName(text_at(reference, "kind"), text_at(reference, "name"))
    return None


class Owners:
    """Remembers the controllers of objects that may control others in turn, such as ReplicaSets and Jobs."""

    def __init__(self) -> None:
        self._controllers: dict[tuple[str, ObjectName], ObjectName] = {}

    def learn(self, value: Json) -> None:
        if text_at(value, "kind") != "Pod" and (controller := controller_of(value)):
            self._controllers[text_at(value, "metadata", "namespace"), ObjectName.of(value)] = controller

    def forget(self, value: Json) -> None:
        self._controllers.pop((text_at(value, "metadata", "namespace"), ObjectName.of(value)), None)

    def workload_of(self, value: Json) -> ObjectName:
        """The object itself if it has no controller."""
        owner = controller_of(value)
        if owner is None:
            return ObjectName.of(value)
        namespace = text_at(value, "metadata", "namespace")
        if (namespace, owner) not in self._controllers:
            owner = deployment_of(owner, value) or owner
        for _ in range(_LONGEST_CHAIN):
            if (namespace, owner) not in self._controllers:
                break
            owner = self._controllers[namespace, owner]
        return owner


def deployment_of(owner: ObjectName, pod: Json) -> ObjectName | None:
    """A Deployment names each ReplicaSet after itself and a hash, which it also puts in a label of the Pods."""
    suffix = "-" + text_at(pod, "metadata", "labels", "pod-template-hash")
    if owner.kind == "ReplicaSet" and suffix != "-" and owner.name.endswith(suffix):
        return ObjectName("Deployment", owner.name.removesuffix(suffix))
    return None
