"""Writing the changes that a rule wants to objects that are already stored."""

from typing import Final

from proxy.kube.errors import ApiError
from proxy.model.writes import TargetChange
from proxy.reconcile.agreement import with_metadata
from proxy.reconcile.generation import Occasion
from proxy.reconcile.objects import HANDLED_ANNOTATION, Locator, annotations_of, is_terminating
from proxy.reconcile.own_writes import OwnWrites
from proxy.reconcile.served import ServedKinds
from proxy.reconcile.troubles import Hindrance, Troubles
from proxy.reconcile.writer import Writer

_MOST_HANDLED: Final = 16


class Mutator:
    def __init__(self, served: ServedKinds, writer: Writer, own_writes: OwnWrites, troubles: Troubles) -> None:
        self._troubles = troubles
        self._served = served
        self._writer = writer
        self._own_writes = own_writes

    async def change(self, occasion: Occasion, change: TargetChange, token: str) -> None:
        """`token` stands for this firing. A patch that would do more if it ran again leaves it on its target."""
        path, stored = change.path, change.stored
        resource = self._served.find(path.group, path.resource, path.version)
        if resource is None:
            raise Hindrance("NotServed", f"the cluster does not serve {path.resource}")
        handled = str(annotations_of(stored).get(HANDLED_ANNOTATION, "")).split()
        if token in handled or is_terminating(stored):
            return
        value = with_metadata(change.changed, **{key: stored["metadata"][key] for key in ("uid", "resourceVersion")})
        if not (occasion.active.rule.facts.idempotent or path.subresource):
            tokens = " ".join([*handled, token][-_MOST_HANDLED:])
            value = with_metadata(value, annotations={**annotations_of(value), HANDLED_ANNOTATION: tokens})
        location = Locator(resource.group, resource.kind, path.namespace, path.name or Locator.of(stored).name)
        if self._writer.is_our_own(location):
            return  # A wildcard reaches it, though no policy covers it.
        async with self._own_writes.turn(location):
            try:
                written = await self._writer.update_part(
                    occasion.author, location, path.version, path.subresource, value
                )
            except ApiError as error:
                if error.status != 404:
                    raise
            else:
                self._own_writes.note_mutation(stored, written, occasion.ancestry)
                self._troubles.tell_done(occasion.active.record, occasion.active.rule.phase, written)
