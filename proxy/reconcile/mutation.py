"""Writing the changes that a rule wants to objects that are already stored."""

from typing import Final

import orjson

from proxy.control.stamps.format import TTL_LABEL
from proxy.kube.errors import ApiError
from proxy.model.rule import Policy
from proxy.model.writes import TargetChange
from proxy.policy.meaning import authored_text
from proxy.reconcile.agreement import with_metadata
from proxy.reconcile.generation import Occasion
from proxy.reconcile.ledger import WriteLedger
from proxy.reconcile.objects import (
    HANDLED_ANNOTATION,
    Locator,
    annotations_of,
    content_of,
    is_terminating,
    labels_of,
    uid_of,
)
from proxy.reconcile.own_writes import OwnWrites
from proxy.reconcile.served import ServedKinds
from proxy.reconcile.troubles import Hindrance, Troubles
from proxy.reconcile.writer import Writer
from proxy.values.json import Json

_MOST_HANDLED: Final = 16


def _without_borrowed_ttl(value: Json, stored: Json, policy: Policy) -> Json:
    """We may delete, so a TTL that we write counts. A rule that copies labels must not lend that right to a tenant."""
    labels, before = labels_of(value), labels_of(stored).get(TTL_LABEL)
    if labels.get(TTL_LABEL) in (None, before) or TTL_LABEL.encode() in orjson.dumps(authored_text(policy)):
        return value
    kept = {**labels, TTL_LABEL: before}
    return with_metadata(value, labels={key: text for key, text in kept.items() if text is not None})


class Mutator:
    def __init__(
        self, served: ServedKinds, ledger: WriteLedger, writer: Writer, own_writes: OwnWrites, troubles: Troubles
    ) -> None:
        self._troubles = troubles
        self._served = served
        self._ledger = ledger
        self._writer = writer
        self._own_writes = own_writes

    async def change(self, occasion: Occasion, change: TargetChange, token: str) -> None:
        """`token` stands for this firing. A patch that would do more if it ran again leaves it on its target."""
        path, stored = change.path, change.stored
        resource = self._served.find(path.group, path.resource, path.version)
        if resource is None:
            raise Hindrance("NotServed", f"the cluster does not serve {path.resource}")
        handled = str(annotations_of(stored).get(HANDLED_ANNOTATION, "")).split()
        location = Locator(resource.group, resource.kind, path.namespace, path.name or Locator.of(stored).name)
        # A change to the trigger itself gives it another token. So it also says which rules left it just as it is.
        left, rule = (
            self._left_by(stored, handled),
            self._ledger.digest(occasion.active.name, occasion.active.revision)[:8],
        )
        is_trigger = location == occasion.firing.trigger
        if token in handled or is_terminating(stored) or (is_trigger and rule in left):
            return
        value = with_metadata(change.changed, **{key: stored["metadata"][key] for key in ("uid", "resourceVersion")})
        value = _without_borrowed_ttl(value, stored, occasion.active.rule.policy)
        if value["metadata"].get("labels") != change.changed["metadata"].get("labels"):
            message = f"{TTL_LABEL} is not passed on, since the policy does not name it"
            self._troubles.tell(occasion.active.record, "NotAllowed", message)
        if not path.subresource and (left or not occasion.active.rule.facts.idempotent):
            rules = [*left, rule] if is_trigger else left
            seals = [self._seal(each, value) for each in rules]
            tokens = " ".join([*(each for each in handled if ":" not in each), token, *seals][-_MOST_HANDLED:])
            value = with_metadata(value, annotations={**annotations_of(value), HANDLED_ANNOTATION: tokens})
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

    def _seal(self, rule: str, item: Json) -> str:
        return f"{rule}:{self._ledger.digest(rule, uid_of(item), content_of(item))[:12]}"

    def _left_by(self, item: Json, handled: list[str]) -> list[str]:
        sealed = {each.partition(":")[0]: each for each in handled[-_MOST_HANDLED:] if ":" in each}
        return [rule for rule, seal in sealed.items() if seal == self._seal(rule, item)]
