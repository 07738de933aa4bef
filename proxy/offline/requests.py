"""The admission request that an object from a file stands for."""

from typing import NamedTuple

from proxy.model.request import OPERATIONS, Request
from proxy.offline.mock_inputs import MockInputs, TargetResource, Variables, overlay
from proxy.offline.static_discovery import StaticDiscovery, split_api_version
from proxy.values.json import Json, map_at, text_at


class Identity(NamedTuple):
    api_version: str
    kind: str
    namespace: str
    name: str

    @classmethod
    def of(cls, resource: Json) -> "Identity":
        name = text_at(resource, "metadata", "name") or text_at(resource, "metadata", "generateName")
        namespace = text_at(resource, "metadata", "namespace")
        return cls(text_at(resource, "apiVersion"), text_at(resource, "kind"), namespace, name)

    def __str__(self) -> str:
        return "/".join(filter(None, self[1:]))


class Subject(NamedTuple):
    """An object to judge, or with no `identity.kind`, a JSON payload."""

    identity: Identity
    value: Json
    is_stored: bool = False
    """A stored object is validated as it is, since no mutation will reach it where it lies."""
    is_target: bool = False
    """It is given only for mutations of existing objects to find, and no request is made for it."""
    file: str = ""
    line: int = 0

    @property
    def where(self) -> str:
        """Where its manifest starts. A stored object has none."""
        return f"{self.file}:{self.line}" if self.line else self.file

    @classmethod
    def in_cluster(cls, resource: Json) -> "Subject":
        return cls(Identity.of(resource), resource, is_stored=True)

    @classmethod
    def from_file(cls, resource: Json, namespace: str = "default") -> "Subject":
        """As in Kyverno's CLI, an object of any kind that names no namespace is given one."""
        if not text_at(resource, "metadata", "namespace"):
            resource = {**resource, "metadata": {**map_at(resource, "metadata"), "namespace": namespace}}
        return cls(Identity.of(resource), resource)

    @classmethod
    def target(cls, resource: Json) -> "Subject":
        return cls.from_file(resource)._replace(is_target=True)

    @classmethod
    def payload(cls, value: Json, name: str) -> "Subject":
        return cls(Identity("", "", "", name), value)


def without_stray_namespace(resource: Json, kinds: StaticDiscovery) -> Json:
    """The API server drops the namespace of a cluster-scoped object before any webhook sees it."""
    if kinds.is_namespaced(split_api_version(text_at(resource, "apiVersion")).group, text_at(resource, "kind")):
        return resource
    metadata = {key: value for key, value in map_at(resource, "metadata").items() if key != "namespace"}
    return {**resource, "metadata": metadata}


def build_request(
    identity: Identity, value: Json, variables: Variables, mocks: MockInputs, kinds: StaticDiscovery
) -> Request:
    """Values given for `request.*` replace what would be sent. The old object of an UPDATE starts as the new one."""
    group, version = split_api_version(identity.api_version)
    kind = {"group": group, "version": version, "kind": identity.kind}
    if not identity.kind:
        return Request({"uid": "", "kind": kind, "operation": "CREATE", "object": value})
    given = map_at(variables, "request")
    operation = given["operation"] if given.get("operation") in OPERATIONS else "CREATE"
    sent_to = mocks.subresources.get((group, version, identity.kind)) or TargetResource(
        group, version, kinds.plural(group, identity.kind), ""
    )
    resource = {"group": sent_to.group, "version": sent_to.version, "resource": sent_to.resource}
    namespace = identity.namespace if kinds.is_namespaced(group, identity.kind) else ""
    raw = {
        "uid": "",
        "kind": kind,
        "resource": resource,
        "requestKind": kind,
        "requestResource": resource,
        "name": identity.name,
        "namespace": identity.name if (group, identity.kind) == ("", "Namespace") else namespace,
        "operation": operation,
        "object": None if operation == "DELETE" else value,
        "oldObject": value if operation in ("UPDATE", "DELETE") else None,
        "dryRun": False,
        **mocks.requester,
    }
    if sent_to.name:
        raw["subResource"] = raw["requestSubResource"] = sent_to.name
    for key in ("object", "oldObject"):
        if key in given and raw[key] is not None:
            raw[key] = overlay(raw[key], given[key])
    return Request(raw)
