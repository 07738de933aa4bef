"""The last good version of each policy, as our namespace holds it. See docs/stored-formats.md."""

from collections.abc import Callable
from typing import Final, NamedTuple

from proxy.kube.client import KubeClient
from proxy.kube.errors import ApiError
from proxy.kube.informer import Informer, Key
from proxy.kube.installation import Installation, ObjectRef
from proxy.policy.meaning import meaning_of
from proxy.sources.cluster.policy_object import Bodies, PolicyVersion, identity_of
from proxy.values.json import Json, dig, map_at, text_at

LABEL: Final = "admission-proxy/last-good-for"


class Record(NamedTuple):
    place: ObjectRef
    uid: str
    """Of the policy. The API server chooses it, so no other object can inherit the record."""
    api_version: str
    identity: tuple[str, str, str, str]
    version: PolicyVersion


def record_place(installation: Installation, name: str) -> ObjectRef:
    return ObjectRef("apps/v1", "ControllerRevision", installation.namespace, name)


class LastGoodVersions(Informer):
    """A record is never changed, and of a policy's records the one with the highest revision counts. So replicas may
    write at the same time, and one that lags cannot undo the work of another."""

    def __init__(
        self, client: KubeClient, installation: Installation, bodies: Bodies, on_change: Callable[[], None]
    ) -> None:
        query = {"labelSelector": f"{LABEL}={installation.name}"}
        super().__init__(client, record_place(installation, "").collection, query=query, on_change=on_change)
        self.installation = installation
        self._bodies = bodies
        self._was_synced = False

    @property
    def known(self) -> bool:
        """Whether they have been read, or cannot be. A replica that needs none must not wait for a right."""
        return self._was_synced or (isinstance(self.error, ApiError) and self.error.status == 403)

    def newest(self) -> dict[str, Record]:
        """By the policy's uid."""
        records: list[Record] = sorted(self.items.values(), key=lambda record: record.version.revision)
        return {record.uid: record for record in records}

    def _keep(self, key: Key, item: Json) -> Json:
        meaning, revision = meaning_of(map_at(item, "data")), dig(item, "revision")
        return Record(
            record_place(self.installation, text_at(item, "metadata", "name")),
            text_at(meaning, "metadata", "uid"),
            text_at(meaning, "apiVersion"),
            identity_of(meaning),
            self._bodies.note(meaning, revision if type(revision) is int else 0),
        )

    def _changed(self) -> None:
        self._was_synced = self._was_synced or self.synced
        super()._changed()
