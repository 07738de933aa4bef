"""The served resources, by the names that objects, lookups and policies have for them."""

from collections.abc import Sequence

from proxy.kube.discovery import Resource
from proxy.kube.discovery_poller import DiscoveryPoller
from proxy.kube.stored_objects import first_versions
from proxy.model.writes import KindUse
from proxy.reconcile.objects import Locator
from proxy.values.wildcard import matches


class ServedKinds:
    def __init__(self, poller: DiscoveryPoller) -> None:
        self._poller = poller
        self._indexed: Sequence[Resource] = ()
        self._index: dict[tuple[str, str], list[Resource]] = {}

    @property
    def resources(self) -> list[Resource]:
        return self._poller.resources

    def find(self, group: str, name: str, version: str = "") -> Resource | None:
        """`name` is a kind or a plural. Without a version it gives the preferred one."""
        if self._indexed is not self.resources:
            self._indexed, self._index = self.resources, {}
            for each in self.resources:
                for known_as in (each.kind, each.plural):
                    self._index.setdefault((each.group, known_as), []).append(each)
        return next((each for each in self._index.get((group, name), ()) if version in ("", each.version)), None)

    def at(self, location: Locator) -> Resource | None:
        return self.find(location.group, location.kind)

    def named_by(self, use: KindUse) -> list[Resource]:
        group, _, version = use.api_version.rpartition("/")
        return first_versions(
            each
            for each in self.resources
            if (matches(use.kind, each.kind) or matches(use.kind, each.plural))
            and (use.api_version == "*" or (matches(group, each.group) and matches(version, each.version)))
        )
