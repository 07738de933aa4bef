"""The watches that tell a scan what to judge again. None of them keeps an object."""

import asyncio
from collections.abc import Callable, Iterable
from functools import partial
from typing import Final

from proxy.findings.admitted import ANNOTATION, LABEL, AdmittedFinding, decode_admitted
from proxy.kube.client import KubeClient
from proxy.kube.discovery import Resource
from proxy.kube.errors import ApiError
from proxy.kube.informer import Informer, Key
from proxy.kube.installation import Installation, ObjectRef
from proxy.scan.report import ReportSubject
from proxy.sources.cluster.watch import path_of
from proxy.values.json import Json, dig, map_at, text_at

_REST_WHEN_FORBIDDEN: Final = 10.0
"""A policy for every kind names dozens that we may not read."""


class ChangeWatch(Informer):
    """Hands on each change from now. `on_gap` is called when it is in place, after it may have missed some."""

    def __init__(
        self,
        client: KubeClient,
        resource: Resource,
        on_event: Callable[[str, Json], None],
        on_gap: Callable[[], None],
    ) -> None:
        super().__init__(client, path_of(resource))
        self._first_page = partial(client.request, "GET", self.path, query={"limit": "1"})
        self._head = {"apiVersion": resource.api_version, "kind": resource.kind}
        self._on_event = on_event
        self._on_gap = on_gap
        self._is_unbroken = False

    async def _list(self) -> None:
        """A pass reads the objects. This reads only where the watch is to begin."""
        if isinstance(self.error, ApiError) and self.error.status == 403:
            await asyncio.sleep(_REST_WHEN_FORBIDDEN)
        self._is_unbroken = False
        page = await self._first_page()
        self.version, self.missing = text_at(page, "metadata", "resourceVersion"), False
        self._listed()

    def _apply(self, event: Json) -> None:
        super()._apply(event)
        if event["type"] != "BOOKMARK":
            self._on_event(event["type"], event["object"] | self._head)

    def _keep(self, key: Key, item: Json) -> Json:
        return None

    def _put(self, key: Key, item: Json) -> None:
        pass

    def _changed(self) -> None:
        if self.synced and not self.missing and not self._is_unbroken:
            self._is_unbroken = True
            self._on_gap()


class NamespaceLabels(Informer):
    """Calls `on_relabelled` with a namespace whose labels changed, since selectors may now choose differently."""

    def __init__(self, client: KubeClient, on_relabelled: Callable[[str], None]) -> None:
        super().__init__(client, "/api/v1/namespaces")
        self._on_relabelled = on_relabelled

    def _keep(self, key: Key, item: Json) -> Json:
        labels = hash(frozenset(map_at(item, "metadata", "labels").items()))
        if self.items.get(key, labels) != labels:
            self._on_relabelled(text_at(item, "metadata", "name"))
        return labels


class AdmittedWatch(Informer):
    """The Events in which `serve` tells of admitted violations. `on_told` is given the object of each new one."""

    def __init__(
        self, client: KubeClient, installation: Installation, on_told: Callable[[ReportSubject], None]
    ) -> None:
        events = ObjectRef("v1", "Event", installation.namespace, "").collection
        super().__init__(client, events, query={"labelSelector": f"{LABEL}={installation.name}"})
        self._on_told = on_told
        self._by_uid: dict[str, dict[Key, tuple[int, tuple[AdmittedFinding, ...]]]] = {}

    def about(self, uid: str) -> Iterable[AdmittedFinding]:
        """The findings for this object, the oldest first."""
        told = self._by_uid.get(uid)
        return [finding for _, findings in sorted(told.values()) for finding in findings] if told else ()

    def _keep(self, key: Key, item: Json) -> Json:
        subject, version = ReportSubject.of(item.get("related")), text_at(item, "metadata", "resourceVersion")
        told = self._by_uid.setdefault(subject.uid, {})
        if key not in told:
            findings = decode_admitted(dig(item, "metadata", "annotations", ANNOTATION) or "")
            told[key] = int(version) if version.isdecimal() else 0, findings
            self._on_told(subject)
        return subject.uid

    def _remove(self, key: Key) -> None:
        uid = self.items.pop(key, None)
        if uid in self._by_uid:
            self._by_uid[uid].pop(key, None)
            if not self._by_uid[uid]:
                del self._by_uid[uid]

    def _listed(self) -> None:
        kept = {
            uid: {key: each for key, each in told.items() if key in self.items} for uid, told in self._by_uid.items()
        }
        self._by_uid = {uid: told for uid, told in kept.items() if told}
        super()._listed()
