"""Deleting objects whose `cleanup.kyverno.io/ttl` has run out."""

import asyncio
import re
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from time import time
from typing import Final

from proxy.control.stamps.format import TTL_LABEL, TTL_STAMP
from proxy.kube.access_review import Right
from proxy.kube.client import KubeClient
from proxy.kube.discovery import Resource
from proxy.kube.reconciler import Reconciler
from proxy.kube.stored_objects import first_versions
from proxy.kube.work_queue import WorkQueue
from proxy.model.request import Request
from proxy.reconcile.delete_budget import DeletesPaused
from proxy.reconcile.evaluation import request_for
from proxy.reconcile.objects import Locator, annotations_of, created_at, is_terminating, labels_of
from proxy.reconcile.rights import KnownRights
from proxy.reconcile.served import ServedKinds
from proxy.reconcile.testimony import Testimony
from proxy.reconcile.troubles import Hindrance, Troubles, reference_to_object
from proxy.reconcile.watches import Reach, Transition, WatchPool
from proxy.reconcile.writer import Author, Writer
from proxy.values.go.duration import parse_duration
from proxy.values.json import Json

_PROPAGATION: Final = "cleanup.kyverno.io/propagation-policy"
_VERBS: Final = ("delete", "list", "watch")
_LONG_UNITS: Final = re.compile(r"([0-9]{1,9}(?:\.[0-9]{1,9})?)([dw])")
_LOOK_FOR_RIGHTS: Final = 60.0
_LONGEST_WAIT: Final = 3600.0


def expiry_of(text: str, created: float) -> float | None:
    """When an object with this label is due. None if the label is no duration and no date."""
    for layout in ("%Y-%m-%d", "%Y-%m-%dT%H%M%SZ"):
        with suppress(ValueError):
            moment = datetime.strptime(text, layout).replace(tzinfo=UTC)
            if moment.strftime(layout) == text:
                return moment.timestamp()
    in_hours = _LONG_UNITS.sub(lambda found: f"{float(found[1]) * (24 if found[2] == 'd' else 168):f}h", text)
    nanoseconds = parse_duration(in_hours)
    return None if nanoseconds is None else created + nanoseconds / 1e9


class Expiry:
    """It watches each kind that we may list, watch and delete."""

    def __init__(
        self,
        client: KubeClient,
        group: asyncio.TaskGroup,
        served: ServedKinds,
        rights: KnownRights,
        writer: Writer,
        testimony: Testimony,
        troubles: Troubles,
        is_left_out: Callable[[Request], bool],
    ) -> None:
        self.queue = WorkQueue[Locator]("ttl", self._handle, workers=2, lane=lambda location: location.namespace)
        self.reconciler = Reconciler("ttl kinds", self.follow_rights, rest=1)
        self.pool = WatchPool(client, group, self._summarize, self._changed, TTL_LABEL)
        self.resources: list[Resource] = []
        """Those that were served when rights were last looked for."""
        self._served = served
        self._rights = rights
        self._writer = writer
        self._testimony = testimony
        self._troubles = troubles
        self._is_left_out = is_left_out

    async def follow_rights(self) -> float:
        wanted, self.resources = set(), self._served.resources
        for resource in first_versions(each for each in self.resources if set(_VERBS) <= set(each.verbs)):
            for verb in _VERBS:
                if not await self._rights.allows(Right(verb, resource.group, resource.plural, "")):
                    break
            else:
                wanted.add(Reach(resource))
                self.pool.start(Reach(resource))
        self.pool.keep_only(wanted)
        return _LOOK_FOR_RIGHTS

    def _changed(self, transition: Transition[Json]) -> None:
        self.queue.add(transition.location)

    async def _handle(self, location: Locator) -> float | None:
        self._troubles.paused_expiries.discard(location)
        resource = self._served.at(location)
        watch = self.pool.watches.get(Reach(resource)) if resource else None
        item = watch.held(location) if watch else None
        if not (resource and item) or self._is_left_out(request_for("CREATE", resource.plural, item)):
            return None
        reference = reference_to_object(item)
        due = expiry_of(labels_of(item)[TTL_LABEL], created_at(item))
        try:
            if due is None:
                raise Hindrance("InvalidTTL", f"{TTL_LABEL} is no duration (5m, 1d) or date (2027-01-02T150405Z)")
            if not (item["trusted"] or await self._testimony.allows_ttl(item, resource)):
                raise Hindrance("UnverifiedTTL", f"{TTL_LABEL} counts only if someone who may delete this sets it anew")
        except Hindrance as hindrance:
            self._troubles.tell_about(reference, hindrance.reason, str(hindrance))
            return None
        if time() < due:
            return min(due - time(), _LONGEST_WAIT)
        live = await self._writer.read(resource, location)
        if live is None or is_terminating(live) or self._summarize(live) != item:
            return None  # The watch brings what has changed.
        propagation = annotations_of(live).get(_PROPAGATION)
        author = Author(f"the TTL label in {location.namespace or 'the cluster'}", "")
        try:
            await self._writer.delete(author, live, propagation if propagation in ("Foreground", "Orphan") else "")
        except Hindrance as hindrance:
            self._troubles.tell_about(reference, hindrance.reason, str(hindrance))
            if isinstance(hindrance, DeletesPaused):
                self._troubles.paused_expiries.add(location)
                return hindrance.again
            raise
        return None

    def _summarize(self, item: Json) -> Json:
        return _head_of(item) | {"trusted": self._writer.trusts_labels_of(item)}


def _head_of(item: Json) -> Json:
    kept = ("name", "namespace", "generateName", "uid", "creationTimestamp")
    metadata = {key: item["metadata"].get(key) for key in kept}
    metadata["labels"] = {TTL_LABEL: labels_of(item).get(TTL_LABEL, "")}
    metadata["annotations"] = {TTL_STAMP: annotations_of(item).get(TTL_STAMP)}
    return {"apiVersion": item["apiVersion"], "kind": item["kind"], "metadata": metadata}
