"""The resources that the API server offers."""

from collections.abc import Iterator
from typing import Final, NamedTuple

from proxy.kube.client import KubeClient
from proxy.kube.errors import BadReply
from proxy.kube.read_only_client import ReadOnlyClient
from proxy.values.json import Json, list_at, text_at

_AGGREGATED: Final = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList"


class Resource(NamedTuple):
    group: str
    version: str
    plural: str
    kind: str
    namespaced: bool
    verbs: tuple[str, ...]
    subresources: tuple[str, ...]

    @property
    def api_version(self) -> str:
        return f"{self.group}/{self.version}" if self.group else self.version


class _DiscoveryDocument(NamedTuple):
    etag: str
    resources: list[Resource]
    stale_groups: frozenset[str] = frozenset()


def _is_stale(version: Json) -> bool:
    return text_at(version, "freshness") == "Stale"


class Discovery:
    def __init__(self, client: KubeClient | ReadOnlyClient) -> None:
        self.resources: list[Resource] = []
        """Every served version, each group's preferred one first."""
        self._client = client
        self._parts = dict.fromkeys(("/api", "/apis"), _DiscoveryDocument("", []))
        self._by_kind: dict[tuple[str, str], Resource] = {}

    async def refresh(self) -> bool:
        """Whether anything changed. Raises a KubeError, and then keeps what it had."""
        parts = {path: await self._read(path, part) for path, part in self._parts.items()}
        if parts == self._parts:
            return False
        found = [each for part in parts.values() for each in part.resources]
        changed = found != self.resources
        self._parts, self.resources = parts, found
        self._by_kind = {(each.api_version, each.kind): each for each in reversed(found)}
        return changed

    async def _read(self, path: str, known: _DiscoveryDocument) -> _DiscoveryDocument:
        reply = await self._client.get_if_changed(path, _AGGREGATED, known.etag)
        if reply is None:
            return known
        groups, etag = reply
        if text_at(groups, "kind") != "APIGroupDiscoveryList":
            raise BadReply("the API server lacks aggregated discovery, which came with Kubernetes 1.30")
        listed = list_at(groups, "items")
        stale = (group for group in listed if any(map(_is_stale, list_at(group, "versions"))))
        names = frozenset(text_at(group, "metadata", "name") for group in stale)
        return _DiscoveryDocument(etag, [each for group in listed for each in self._of_group(group)], names)

    def may_lack_kinds_of(self, group: str) -> bool:
        """Whether the group's extension server is down, so that a kind may exist and not be among `resources`."""
        return any(group in part.stale_groups for part in self._parts.values())

    def find(self, api_version: str, kind: str) -> Resource | None:
        return self._by_kind.get((api_version, kind))

    def _of_group(self, group: Json) -> Iterator[Resource]:
        name = text_at(group, "metadata", "name")
        for version in list_at(group, "versions"):
            number = text_at(version, "version")
            if _is_stale(version) and not version.get("resources"):
                # An extension server that is down must not take its kinds out of our webhooks.
                yield from (each for each in self.resources if (each.group, each.version) == (name, number))
            for resource in list_at(version, "resources"):
                yield Resource(
                    name,
                    number,
                    text_at(resource, "resource"),
                    text_at(resource, "responseKind", "kind"),
                    resource.get("scope") == "Namespaced",
                    tuple(list_at(resource, "verbs")),
                    tuple(text_at(each, "subresource") for each in list_at(resource, "subresources")),
                )
