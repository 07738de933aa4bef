"""Tells the stored objects that an expression fetched from the maps that it built."""

from collections.abc import Iterator

from proxy.model.errors import EvaluationError
from proxy.model.lookup import ApiCall, ApiPath, LookupFailure
from proxy.model.scope import Scope
from proxy.values.json import Json, list_at, type_name


class FetchedObjects:
    """Goes by identity. An object that only looks stored, with a uid of the author's choice, is not."""

    def __init__(self, scope: Scope) -> None:
        self._paths: dict[int, ApiPath] = {}
        for lookup, reply in scope.run.replies.items():
            if isinstance(lookup, ApiCall) and lookup.method == "GET" and reply.failure is None:
                found = [reply.value] if lookup.path.name else list_at(reply.value, "items")
                self._paths |= {id(each): lookup.path for each in scope.each(found)}

    def type_of(self, value: Json) -> tuple[str, str] | None:
        """Its apiVersion and plural name, if it was fetched."""
        path = self._paths.get(id(value))
        return None if path is None else (f"{path.group}/{path.version}".removeprefix("/"), path.resource)


def not_found(scope: Scope) -> tuple[ApiPath, ...]:
    """The objects that the run asked for by name, and that do not exist."""
    absent = (lookup for lookup, reply in scope.run.replies.items() if reply.failure is LookupFailure.NOT_FOUND)
    return tuple(lookup.path for lookup in absent if isinstance(lookup, ApiCall) and lookup.path.name)


def each_object(scope: Scope, value: Json) -> Iterator[Json]:
    """The objects in a value that is one, a list of them, or a List of Kubernetes."""
    if type(value) is list:
        for item in scope.each(value):
            yield from each_object(scope, item)
    elif type(value) is not dict:
        raise EvaluationError("expected an object or a list of objects", f"found {type_name(value)}")
    elif type(value.get("items")) is list and str(value.get("kind", "List")).endswith("List"):
        yield from each_object(scope, value["items"])
    else:
        yield value
