"""From what a rule rendered or read to the object that it wants."""

from collections.abc import Sequence
from typing import Final

from proxy.lang.template.nested import as_text
from proxy.model.errors import Abort, EvaluationError
from proxy.model.lookup import ApiPath
from proxy.model.result import Outcome, Status
from proxy.model.scope import Scope
from proxy.model.taint import NO_PATCH, SECRET
from proxy.model.writes import ORIGIN_LABEL_PREFIX, ObjectId, Wanted, WantedObject
from proxy.policy.writes.stored import ServedKind, StoredObjects, is_namespaced
from proxy.values.json import Json, map_at, text_at, type_name

_SET_BY_SERVER: Final = frozenset(
    {"uid", "resourceVersion", "generation", "selfLink", "managedFields"}
    | {"creationTimestamp", "deletionTimestamp", "deletionGracePeriodSeconds"}
)
_MANAGED_BY_KYVERNO: Final = ("app.kubernetes.io/managed-by", "kyverno")


def check_written_data(kind: ServedKind, marks: int) -> None:
    """Whoever may read an object learns what went into it. What is secret may stay so, in another Secret."""
    stays_secret = marks & SECRET and (kind.api_version, kind.kind) == ("v1", "Secret")
    if marks & NO_PATCH and not stays_secret:
        raise Abort(
            "data from a Secret or a service enters a generated object only when admission-proxy/reveal names its entry"
        )


def placed(
    scope: Scope, stored: StoredObjects, kind: ServedKind, namespace: str, name: str, content: Json
) -> dict[str, Json]:
    """`content` under this identity. It cannot choose another, nor claim to be some policy's."""
    if type(content) is not dict or type(content.get("metadata") or {}) is not dict:
        raise EvaluationError("an object to generate and its metadata must be maps", f"found {type_name(content)}")
    if not (name or text_at(content, "metadata", "generateName")):
        raise EvaluationError("an object to generate needs a name")
    stored.confine(kind, namespace)
    # Without a cluster, a custom kind is only assumed to have a namespace.
    is_assumed = scope.rule.policy.offline and is_namespaced(kind.api_version, kind.kind) is None
    if kind.namespaced and not namespace and not is_assumed:
        raise EvaluationError("an object to generate needs a namespace", kind.kind)
    dropped = _SET_BY_SERVER | {"name", "namespace", "labels"}
    metadata: dict[str, Json] = {"name": name} if name else {}
    if kind.namespaced and namespace:
        metadata["namespace"] = namespace
    if labels := without_ownership(content):
        metadata["labels"] = _as_texts(labels)
    metadata |= {key: value for key, value in map_at(content, "metadata").items() if key not in dropped}
    if type(metadata.get("annotations")) is dict:
        metadata["annotations"] = _as_texts(metadata["annotations"])
    identity = {"apiVersion": kind.api_version, "kind": kind.kind, "metadata": metadata}
    return identity | {key: value for key, value in content.items() if key not in identity}


def _as_texts(entries: dict[str, Json]) -> dict[str, Json]:
    """A placeholder keeps the type of its value, and the API server takes only text here."""
    return {key: as_text(value) if type(value) in (int, float, bool) else value for key, value in entries.items()}


def without_ownership(content: Json) -> Json:
    """Its labels, less those that say which policy made it."""
    labels = map_at(content, "metadata").get("labels") or {}
    if type(labels) is not dict:
        raise EvaluationError("the labels of an object to generate must be a map", f"found {type_name(labels)}")
    return {
        key: value
        for key, value in labels.items()
        if not key.startswith(ORIGIN_LABEL_PREFIX) and (key, value) != _MANAGED_BY_KYVERNO
    }


def copy_of(
    scope: Scope, stored: StoredObjects, kind: ServedKind, namespace: str, name: str, source: Json
) -> list[WantedObject]:
    """Nothing, if the copy would be the source itself."""
    origin = ObjectId.of(source)
    value = placed(scope, stored, kind, namespace, name, source)
    if name == origin.name and (namespace == origin.namespace or not kind.namespaced):
        return []
    value.pop("status", None)
    if namespace != origin.namespace:
        # The garbage collector would look for the owners in the copy's namespace, and delete it.
        value["metadata"].pop("ownerReferences", None)
    return [WantedObject(value, origin)]


def generating(objects: Sequence[WantedObject], missing: Sequence[ApiPath] = ()) -> Outcome:
    """The message names no object, since a name may be made from fetched data."""
    distinct: dict[ObjectId, WantedObject] = {}
    for each in objects:
        identity = ObjectId.of(each.value)
        identity = identity._replace(name=identity.name or f"{each.value['metadata']['generateName']}*")
        if distinct.setdefault(identity, each).value != each.value:
            raise EvaluationError("the rule generates two different objects of one name", str(identity))
    parts = [f"generates {len(distinct)} {'object' if len(distinct) == 1 else 'objects'}"]
    parts += ["a source to clone does not exist"] if missing else []
    wanted = Wanted(tuple(distinct.values()), missing=tuple(missing))
    return Outcome(Status.PASS if distinct else Status.SKIP, "; ".join(parts), wanted=wanted)
