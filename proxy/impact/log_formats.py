"""Kubernetes' audit events, out of the wrappings in which cloud providers export them."""

from collections.abc import Iterator
from typing import Final

import orjson

from proxy.values.json import Json, dig, list_at, map_at, text_at

_AKS_COLUMNS: Final = {
    "Stage": "stage",
    "Verb": "verb",
    "RequestUri": "requestURI",
    "RequestReceivedTime": "requestReceivedTimestamp",
    "User": "user",
    "ImpersonatedUser": "impersonatedUser",
    "ObjectRef": "objectRef",
    "ResponseStatus": "responseStatus",
    "RequestObject": "requestObject",
    "ResponseObject": "responseObject",
}
_GRPC_OK: Final = (None, 0)


class NotAnEvent(ValueError):
    pass


def events_in(value: Json) -> Iterator[Json]:
    """Each has a `verb`. Raises NotAnEvent, or JSONDecodeError for an event that is wrapped as text."""
    if type(value) is not dict:
        raise NotAnEvent
    if type(value.get("verb")) is str:
        yield value
    elif batch := list_at(value, "items") or list_at(value, "records") or list_at(value, "logEvents"):
        for member in batch:
            yield from events_in(member)
    elif text := text_at(value, "properties", "log") or text_at(value, "message"):
        yield from events_in(orjson.loads(text))
    elif text_at(value, "protoPayload", "methodName"):
        yield _from_gke(value)
    elif text_at(value, "Verb"):
        yield {field: _unwrapped(value.get(column)) for column, field in _AKS_COLUMNS.items()}
    else:
        raise NotAnEvent


def _unwrapped(cell: Json) -> Json:
    """An export of a table may hold its JSON columns as text."""
    return orjson.loads(cell) if type(cell) is str and cell.startswith("{") else cell


def _from_gke(entry: Json) -> Json:
    """It has neither the requester's groups nor the query."""
    payload = entry["protoPayload"]
    event = {
        "stage": "ResponseComplete" if dig(entry, "operation", "last") or "operation" not in entry else "",
        "verb": text_at(payload, "methodName").rpartition(".")[2],
        "requestReceivedTimestamp": entry.get("timestamp"),
        "user": {"username": text_at(payload, "authenticationInfo", "principalEmail")},
        "objectRef": _reference(text_at(payload, "resourceName")),
        "responseStatus": {
            "code": 200 if dig(payload, "status", "code") in _GRPC_OK else 400,
            "message": text_at(payload, "status", "message"),
        },
    }
    for part in ("request", "response"):
        event[f"{part}Object"] = {key: value for key, value in map_at(payload, part).items() if key != "@type"}
    return event


def _reference(resource_name: str) -> Json:
    """From `apps/v1/namespaces/shop/deployments/web/scale`, where the core group is called `core`."""
    group, version, *rest = [*resource_name.split("/"), ""]
    namespace = ""
    if rest[:1] == ["namespaces"] and len(rest) > 3 and rest[2] not in ("status", "finalize"):
        _, namespace, *rest = rest
    resource, name, subresource, *_ = [*rest, "", "", ""]
    return {
        "apiGroup": "" if group == "core" else group,
        "apiVersion": version,
        "namespace": namespace,
        "resource": resource,
        "name": name,
        "subresource": subresource,
    }
