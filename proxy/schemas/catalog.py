"""The resources that a policy can name: those of Kubernetes, of CRDs that were read, and of a cluster."""

from collections.abc import Iterable, Mapping
from functools import cached_property
from pathlib import Path
from typing import NamedTuple, Protocol

import orjson

from proxy.schemas.openapi import compact
from proxy.schemas.place import Place
from proxy.values.json import Json, list_at, map_at, text_at


class KnownResource(NamedTuple):
    group: str
    version: str
    plural: str
    kind: str
    namespaced: bool
    type: Json
    subresources: Mapping[str, Json]
    """The type of the object that each one is sent."""
    short_names: tuple[str, ...] = ()

    @property
    def api_version(self) -> str:
        return f"{self.group}/{self.version}" if self.group else self.version


class Served(Protocol):
    """A resource as discovery lists it."""

    @property
    def group(self) -> str: ...
    @property
    def version(self) -> str: ...
    @property
    def plural(self) -> str: ...
    @property
    def kind(self) -> str: ...
    @property
    def namespaced(self) -> bool: ...
    @property
    def subresources(self) -> tuple[str, ...]: ...


class KindCatalog:
    """It reads the built-in table on first use, and nothing keeps the table once the catalog is gone.

    With `served`, the resources are those of a cluster, so a kind that is not among them does not exist.
    """

    def __init__(self, definitions: Iterable[Json] = (), served: Iterable[Served] = ()) -> None:
        self._definitions = list(definitions)
        self._served = list(served)
        self.is_complete = bool(self._served)

    @property
    def kubernetes(self) -> str:
        """The version that the built-in table describes."""
        return text_at(self._table, "kubernetes")

    @cached_property
    def built_in_groups(self) -> frozenset[str]:
        return frozenset(key.partition("/")[0] for key in self._table["resources"])

    @cached_property
    def resources(self) -> list[KnownResource]:
        built_in = {tuple(key.split("/")): _built_in(key, entry) for key, entry in self._table["resources"].items()}
        custom = [each for definition in self._definitions for each in _defined_by(definition)]
        defined = {(each.group, each.version, each.plural): each for each in custom}
        if not self.is_complete:
            return list((built_in | defined).values())
        served = {(each.group, each.version, each.plural): each for each in self._served}
        return list(({key: _as_served(each, built_in.get(key)) for key, each in served.items()} | defined).values())

    def named(self, name: str) -> list[KnownResource]:
        """Those that have this kind or this plural."""
        return self._by_name.get(name, [])

    @cached_property
    def _by_name(self) -> dict[str, list[KnownResource]]:
        index: dict[str, list[KnownResource]] = {}
        for resource in self.resources:
            for name in (resource.kind, resource.plural):
                index.setdefault(name, []).append(resource)
        return index

    def with_definitions(self, more: Iterable[Json]) -> "KindCatalog":
        added = list(more)
        return KindCatalog([*self._definitions, *added], self._served) if added else self

    def place(self, entry: Json, label: str) -> Place:
        """`entry` is a type, in which the names of built-in types may stand."""
        return Place([entry], label, self._table["types"])

    @cached_property
    def _table(self) -> Json:
        return read_built_in_table()


def read_built_in_table() -> Json:
    """tests/tools/generate_kind_table.py writes it."""
    return orjson.loads(Path(__file__).with_name("built_in.json").read_bytes())


def is_definition(document: Json) -> bool:
    group = text_at(document, "apiVersion").partition("/")[0]
    return (group, text_at(document, "kind")) == ("apiextensions.k8s.io", "CustomResourceDefinition")


def _built_in(key: str, entry: Json) -> KnownResource:
    group, version, plural = key.split("/")
    described = entry["kind"], entry["namespaced"], entry["type"], entry["subresources"], tuple(entry["shortNames"])
    return KnownResource(group, version, plural, *described)


def _as_served(served: Served, known: KnownResource | None) -> KnownResource:
    subresources = {name: known.subresources.get(name, "any") if known else "any" for name in served.subresources}
    names = served.group, served.version, served.plural, served.kind
    return KnownResource(
        *names, served.namespaced, known.type if known else "any", subresources, known.short_names if known else ()
    )


def _defined_by(definition: Json) -> Iterable[KnownResource]:
    spec = map_at(definition, "spec")
    for version in list_at(spec, "versions"):
        schema = {**map_at(version, "schema", "openAPIV3Schema"), "x-kubernetes-embedded-resource": True}
        body = compact(schema)
        offered = map_at(version, "subresources")
        yield KnownResource(
            text_at(spec, "group"),
            text_at(version, "name"),
            text_at(spec, "names", "plural"),
            text_at(spec, "names", "kind"),
            text_at(spec, "scope") != "Cluster",
            body,
            {name: each for name, each in (("status", body), ("scale", "autoscaling.v1.Scale")) if name in offered},
            tuple(name for name in list_at(spec, "names", "shortNames") if type(name) is str),
        )
