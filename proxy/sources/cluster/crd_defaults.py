"""Fields that a later Kyverno's CRD fills in by default. Nobody wrote them, so they must not break a policy."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Final, NamedTuple
from urllib.parse import quote

import structlog

from proxy.documents.fields import Fault, FieldPath, Problem, dotted
from proxy.documents.files import Document
from proxy.kube.client import KubeClient
from proxy.kube.definitions import definition_path
from proxy.kube.errors import ApiError
from proxy.policy.kind_registry import find_kind
from proxy.values.json import Json, dig, list_at, map_at, text_at

log = structlog.get_logger()

_ONLY_METADATA: Final = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1"
_EACH: Final = 0
"""In a place, it stands for every index of a list."""

Prepare = Callable[[Document], Awaitable[Sequence[Problem]]]
Defaults = dict[FieldPath, Json]


class PreparedDocument(NamedTuple):
    document: Document
    """Without the defaulted fields that we do not know."""
    problems: Sequence[Problem]


class _KnownDefaults(NamedTuple):
    revision: str
    by_version: dict[str, Defaults]


class _PublishedDefaults(NamedTuple):
    etag: str
    by_kind: dict[str, Defaults]


class CrdDefaults:
    """A CRD is large, so it is read only for a policy with a field that we refuse."""

    def __init__(self, client: KubeClient | None, *, logs: bool = True) -> None:
        self._client = client
        self._logs = logs
        self._known: dict[str, _KnownDefaults] = {}
        self._published: dict[str, _PublishedDefaults] = {}
        self._logged: set[tuple[str, FieldPath]] = set()

    async def prepare(self, document: Document, prepare: Prepare) -> PreparedDocument:
        """Raises KubeError if the CRD cannot be read just now."""
        problems = await prepare(document)
        defaults = await self._defaults_for(document.value) if _refused_places(problems) else {}
        while True:
            value = document.value
            for place in _refused_places(problems) & defaults.keys():
                before, value = value, _without(value, place, defaults[place])
                if value != before:
                    self._note(text_at(value, "kind"), place)
            if value == document.value:
                return PreparedDocument(document, problems)
            document = Document(value, document.source)
            problems = await prepare(document)

    async def _defaults_for(self, policy: Json) -> Defaults:
        group, _, version = text_at(policy, "apiVersion").partition("/")
        kind = find_kind(group, text_at(policy, "kind"))
        if self._client is None or kind is None:
            return {}
        path = definition_path(group, kind.plural)
        try:
            revision = _revision_of(await self._client.request("GET", path, accept=_ONLY_METADATA))
            if path not in self._known or self._known[path].revision != revision:
                definition = await self._client.request("GET", path)
                self._known[path] = _KnownDefaults(_revision_of(definition), _defaults_by_version(definition))
        except ApiError as error:
            if error.status == 403:
                return await self._published_defaults(self._client, group, version, kind.kind)
            if error.status != 404:
                raise
            return {}
        return self._known[path].by_version.get(version, {})

    async def _published_defaults(self, client: KubeClient, group: str, version: str, kind: str) -> Defaults:
        """Every account may read the OpenAPI schema, a sidecar's too. It lacks the stored version's defaults."""
        path = f"/openapi/v3/apis/{group}/{quote(version, safe='')}"
        known = self._published.get(path, _PublishedDefaults("", {}))
        try:
            changed = await client.get_if_changed(path, "application/json", known.etag)
        except ApiError as error:
            if error.status not in (403, 404):
                raise
            return {}
        if changed:
            document, etag = changed
            known = self._published[path] = _PublishedDefaults(etag, _defaults_by_kind(document))
        return known.by_kind.get(kind, {})

    def _note(self, kind: str, place: FieldPath) -> None:
        if self._logs and (kind, place) not in self._logged:
            self._logged.add((kind, place))
            log.warning("a default of the cluster's CRD is not known, and is ignored", kind=kind, field=dotted(place))


def _revision_of(definition: Json) -> str:
    return text_at(definition, "metadata", "resourceVersion")


def _refused_places(problems: Sequence[Problem]) -> set[FieldPath]:
    refused = (each for each in problems if each.fault is Fault.UNSUPPORTED or each.message.startswith("unknown field"))
    return {tuple(_EACH if type(step) is int else step for step in each.path) for each in refused}


def _defaults_by_version(definition: Json) -> dict[str, Defaults]:
    """The API server applies the defaults of the version that it stores, as well as those of the one that is read."""
    versions = list_at(definition, "spec", "versions")
    own = {each["name"]: _defaults_in(dig(each, "schema", "openAPIV3Schema"), ()) for each in versions}
    stored = next((own[each["name"]] for each in versions if each.get("storage")), {})
    return {name: stored | defaults for name, defaults in own.items()}


def _defaults_by_kind(document: Json) -> dict[str, Defaults]:
    return {
        text_at(names, "kind"): _defaults_in(schema, ())
        for schema in map_at(document, "components", "schemas").values()
        for names in list_at(schema, "x-kubernetes-group-version-kind")
    }


def _defaults_in(schema: Json, place: FieldPath) -> Defaults:
    found = _defaults_in(schema["items"], (*place, _EACH)) if map_at(schema, "items") else {}
    for name, part in map_at(schema, "properties").items():
        if name != "status" or place:
            found |= _defaults_in(part, (*place, name))
            if "default" in part:
                found[(*place, name)] = _filled(part["default"], part)
    return found


def _filled(value: Json, schema: Json) -> Json:
    """A default that is a map gets the defaults of its own fields."""
    if type(value) is not dict:
        return value
    fields = map_at(schema, "properties")
    given = {name: part["default"] for name, part in fields.items() if "default" in part} | value
    return {name: _filled(item, fields.get(name)) for name, item in given.items()}


def _without(value: Json, place: FieldPath, default: Json) -> Json:
    """A copy that lacks the field wherever it has its default. Any other value was written on purpose."""
    step, rest = place[0], place[1:]
    if type(value) is list and step == _EACH and rest:
        return [_without(item, rest, default) for item in value]
    if type(value) is not dict or step not in value:
        return value
    if rest:
        return {**value, step: _without(value[step], rest, default)}
    return {key: item for key, item in value.items() if key != step or item != default}
