"""Rules for CONNECT. Nothing is stored by such a request, so they run on a note from `serve`, as best they can."""

from contextlib import suppress

from proxy.control.stamps.format import CONNECT_NOTE, NOTE_LABEL
from proxy.kube.client import KubeClient
from proxy.kube.errors import ApiError
from proxy.kube.informer import Informer, Key
from proxy.kube.work_queue import WorkQueue
from proxy.model.request import Request
from proxy.reconcile.evaluation import Outdated
from proxy.reconcile.firings import FiringHandler
from proxy.reconcile.ledger import Firing
from proxy.reconcile.objects import Locator
from proxy.reconcile.troubles import Hindrance
from proxy.values.json import text_at


class Connections:
    def __init__(self, client: KubeClient, handler: FiringHandler) -> None:
        self.queue = WorkQueue[Key]("connections", self._handle)
        self.notes = Informer(
            client,
            handler.testimony.notes_path,
            query={"labelSelector": f"{NOTE_LABEL}={CONNECT_NOTE}"},
            on_change=self._changed,
        )
        self._client = client
        self._handler = handler

    def _changed(self) -> None:
        for key in self.notes.items:
            self.queue.add(key)

    async def _handle(self, key: Key) -> float | None:
        event, handler = self.notes.items.get(key), self._handler
        claims = await handler.testimony.note_in(event) if event else None
        if claims is None:
            return None
        raw = claims.says
        resource = handler.served.find(claims.group, claims.resource)
        location = Locator(claims.group, resource.kind if resource else "", claims.namespace, claims.name)
        trigger = await handler.writer.read(resource, location) if resource else None
        for active in list(handler.rulebook.active.values()) if resource and trigger else ():
            if resource and "CONNECT" in active.operations.get((resource, raw["subResource"]), ()):
                firing = Firing(active.name, location, raw["uid"], raw["subResource"])
                try:
                    await handler.fire_once(active, firing, Request(raw), trigger)
                except Outdated:
                    return 0.1
                except Hindrance as hindrance:
                    handler.troubles.tell_for(active.record, location, hindrance)
        if not handler.writer.is_dry:
            with suppress(ApiError):  # It expires by itself.
                await self._client.request("DELETE", f"{self.notes.path}/{text_at(event, 'metadata', 'name')}")
        self.notes.items.pop(key, None)
        return None
