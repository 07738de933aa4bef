"""What discovery would say about a kind, for when there is no cluster to ask."""

from collections.abc import Collection
from typing import NamedTuple

from proxy.model.lookup import CustomSchemaRead
from proxy.rules.patch.custom_schema import merge_entry
from proxy.values.json import Json, list_at, text_at
from proxy.values.kubernetes.cluster_scoped import CLUSTER_SCOPED
from proxy.values.kubernetes.plurals import custom_plurals, plural_of, regular_plural


class GroupVersion(NamedTuple):
    group: str
    version: str


def split_api_version(api_version: str) -> GroupVersion:
    group, _, version = api_version.rpartition("/")
    return GroupVersion(group, version)


class StaticDiscovery:
    def __init__(self, named_resources: Collection[str] = ()) -> None:
        """`named_resources` are the names that policies match by. They settle a plural that is not regular."""
        self._named = named_resources
        self._merge_entries: dict[CustomSchemaRead, Json] = {}
        self._plurals: dict[tuple[str, str], str] = {("", "Endpoints"): plural_of("Endpoints")}
        self._cluster_scoped = set(CLUSTER_SCOPED)

    def learn(self, resource: Json) -> None:
        """Takes in a CustomResourceDefinition, and passes over anything else."""
        if resource["kind"] == "CustomResourceDefinition" and (plural := text_at(resource, "spec", "names", "plural")):
            group, kind = text_at(resource, "spec", "group"), text_at(resource, "spec", "names", "kind")
            self.define(group, kind, plural, namespaced=text_at(resource, "spec", "scope") != "Cluster")
            for version in (text_at(each, "name") for each in list_at(resource, "spec", "versions")):
                self._merge_entries[CustomSchemaRead(group, version, plural)] = merge_entry(resource, version)

    def merge_entry(self, read: CustomSchemaRead) -> Json:
        return self._merge_entries.get(read)

    def define(self, group: str, kind: str, plural: str, *, namespaced: bool) -> None:
        self._plurals[group, kind] = plural
        if not namespaced:
            self._cluster_scoped.add((group, kind))

    def misspelling_of(self, kind: str) -> str:
        """The kind that policies name, if this is that one in other letter case or with stray marks."""
        import unicodedata

        if kind in self._named:
            return ""
        letters = "".join(filter(str.isalnum, unicodedata.normalize("NFKC", kind))).lower()
        return min((name for name in self._named if name.lower() == letters and not name.islower()), default="")

    def is_namespaced(self, group: str, kind: str) -> bool:
        return (group, kind) not in self._cluster_scoped

    def plural(self, group: str, kind: str) -> str:
        if (group, kind) not in self._plurals:
            regular = regular_plural(kind)
            # Built-in plurals are regular, and a rule for `pod` matches nothing in a cluster.
            is_custom = "." in group and not group.endswith(".k8s.io")
            forms = (regular, *custom_plurals(kind)) if is_custom else ()
            self._plurals[group, kind] = next((form for form in forms if form in self._named), regular)
        return self._plurals[group, kind]
