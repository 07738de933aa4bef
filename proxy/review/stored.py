"""Judging an object that is already stored: as a CREATE with no requester and no old object."""

from proxy.model.lookup import ApiCall, GlobalRead, Lookup, Reply
from proxy.model.request import Request
from proxy.policy.lookups.projection import Projection
from proxy.values.json import Json, dig, text_at


def creation_request(value: Json, plural: str) -> Request:
    return Request(creation_fields(value, plural))


def creation_fields(value: Json, plural: str) -> dict[str, Json]:
    """`value` has its `apiVersion` and `kind`, and `plural` is the name of its resource."""
    group, _, version = value["apiVersion"].rpartition("/")
    kind = {"group": group, "version": version, "kind": value["kind"]}
    resource = {"group": group, "version": version, "resource": plural}
    name = text_at(value, "metadata", "name")
    return {
        "uid": "",
        "kind": kind,
        "resource": resource,
        "requestKind": kind,
        "requestResource": resource,
        "name": name,
        "namespace": name if (group, plural) == ("", "namespaces") else text_at(value, "metadata", "namespace"),
        "operation": "CREATE",
        "object": value,
        "oldObject": None,
        "dryRun": False,
    }


def without_subject(lookup: Lookup, reply: Reply, request: Request) -> Reply:
    """A list as it was before the request's object was created, so that the object does not collide with itself."""
    uid = dig(request.object, "metadata", "uid")
    if not uid or request.operation != "CREATE":
        return reply
    is_own_list = type(lookup) is ApiCall and lookup.path.resource == request.resource and not lookup.path.name
    if not (is_own_list or type(lookup) is GlobalRead):
        return reply
    if type(reply.value) is Projection:
        return reply._replace(value=reply.value.narrowed(lambda data: _without(data, uid)))
    return reply._replace(value=_without(reply.value, uid))


def _without(data: Json, uid: str) -> Json:
    """`data` is a list of objects, or has one under `items`. It is given back as it is if the object is not there."""
    items = data if type(data) is list else dig(data, "items")
    if type(items) is not list:
        return data
    others = [item for item in items if dig(item, "metadata", "uid") != uid]
    if len(others) == len(items):
        return data
    return others if items is data else {**data, "items": others}
