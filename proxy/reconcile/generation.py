"""Making, synchronizing, adopting and removing the objects that generate rules want."""

import asyncio
from collections.abc import Callable
from typing import NamedTuple

from proxy.kube.client import KubeClient
from proxy.kube.discovery import Resource
from proxy.kube.errors import ApiError
from proxy.model.writes import WantedObject
from proxy.reconcile.agreement import as_stored, includes, may_be_filled_in, replacement, substance_of, with_metadata
from proxy.reconcile.ledger import Firing, Owned, RuleRecord, WriteLedger
from proxy.reconcile.objects import OWNER_ANNOTATION, Locator, annotations_of, is_terminating, labels_of, uid_of
from proxy.reconcile.own_writes import OwnWrites
from proxy.reconcile.ownership import (
    POLICY_LABEL,
    RULE_LABEL,
    TRIGGER_LABEL,
    Proof,
    label_value,
    labels_name,
    origin_labels,
    proof_of,
    sign_proof,
)
from proxy.reconcile.rulebook import ActiveRule
from proxy.reconcile.served import ServedKinds
from proxy.reconcile.troubles import Hindrance, Troubles
from proxy.reconcile.watches import Reach, Transition, WatchPool
from proxy.reconcile.writer import Author, Writer
from proxy.values.json import Json, text_at


class Sighting(NamedTuple):
    """What is held of an object that has the label of a generated one."""

    uid: str
    content: str
    policy: str
    proof: Proof | None


class Occasion(NamedTuple):
    """One run of a rule that has returned what it wants."""

    active: ActiveRule
    firing: Firing
    trigger: Json
    ancestry: tuple[str, ...]
    seed: str
    synchronize: bool
    is_retry: bool = False

    @property
    def author(self) -> Author:
        return Author.of(self.active.record)

    def proof_for(self, goal: "Goal") -> Proof:
        return Proof(self.firing, self.active.record.epoch if self.synchronize else "", self.ancestry, goal.source)


class Goal(NamedTuple):
    """A wanted object that has passed the writer's checks."""

    location: Locator
    resource: Resource
    value: Json
    digest: str
    source: Locator | None


class Generator:
    def __init__(
        self,
        client: KubeClient,
        group: asyncio.TaskGroup,
        served: ServedKinds,
        ledger: WriteLedger,
        writer: Writer,
        own_writes: OwnWrites,
        troubles: Troubles,
        wake: Callable[[Firing], None],
    ) -> None:
        self.watches = WatchPool(client, group, self._summarize, self._changed, POLICY_LABEL)
        self._served = served
        self._ledger = ledger
        self._writer = writer
        self._own_writes = own_writes
        self._troubles = troubles
        self._wake = wake
        self._waiting: dict[Locator, set[Firing]] = {}
        """The firings that want an object which is not theirs."""
        self._waits_for: dict[Firing, set[Locator]] = {}
        self._has_unsaved_kinds = False
        self._in_hand: dict[Locator, bool] = {}
        """The objects that are being synchronized, and whether the watch has brought news of each meanwhile."""

    def goal_for(self, occasion: Occasion, wanted: WantedObject) -> Goal:
        """Raises Hindrance if the policy may not have it."""
        source = None
        if wanted.source:
            version, kind, namespace, name, uid = wanted.source
            source = {
                "apiVersion": version,
                "kind": kind,
                "metadata": {"namespace": namespace, "name": name, "uid": uid},
            }
            self._writer.check_source(occasion.author, Locator.of(source))
        value = as_stored(wanted.value, origin_labels(occasion.active.record, occasion.trigger, source))
        if not text_at(value, "metadata", "name") and (prefix := text_at(value, "metadata", "generateName")):
            # A name that the API server chose would be another after a kill.
            value = with_metadata(value, name=prefix[:58] + self._ledger.digest(occasion.seed, prefix)[:5])
        location = Locator.of(value)
        resource = self._writer.check(occasion.author, location, value["apiVersion"].rpartition("/")[2])
        return Goal(location, resource, value, self._ledger.digest(value), Locator.of(source) if source else None)

    def claims_something(self, record: RuleRecord) -> bool:
        """Whether an object that is no one's has the label of this policy."""
        name = label_value(record.policy)
        return any(
            sighting.policy == name and location not in self._ledger.holders
            for watch in self.watches.watches.values()
            for location, sighting in watch.all_held()
        )

    def stop_waiting(self, firing: Firing) -> None:
        for location in self._waits_for.pop(firing, ()):
            self._waiting[location].remove(firing)
            if not self._waiting[location]:
                del self._waiting[location]

    async def make_once(self, occasion: Occasion, goal: Goal) -> None:
        """Without `synchronize`, whatever is there is left alone."""
        firing, location = occasion.firing, goal.location
        async with self._own_writes.turn(location):
            holder = self._ledger.holders.get(location)
            is_expected = bool(holder) or self._writer.is_dry
            live = await self._writer.read(goal.resource, location) if is_expected else None
            live = live or await self._create(occasion, goal)
            if live is None or holder == firing:
                return
            if holder and holder.rule != firing.rule and self._is_held(location, live):
                raise Hindrance("Duplicate", f"{occasion.author.show(location)} was made by {_shown(holder, occasion)}")
            if not holder and (proof := proof_of(self._ledger, live)) and proof.firing == firing:
                self._record(firing, goal, live)

    async def synchronize(self, occasion: Occasion, goal: Goal, *, may_create: bool = True) -> None:
        record, location = occasion.active.record, goal.location
        kind = [goal.resource.group, goal.resource.version, goal.resource.kind]
        if kind not in record.kinds:
            record.kinds.append(kind)
            self._has_unsaved_kinds = True
        watch = self.watches.start(Reach(goal.resource, record.namespace))
        await watch.settled.wait()
        if self._has_unsaved_kinds:
            # After a kill, objects are looked for only among the kinds that are on record.
            await self._ledger.save_head()
            self._has_unsaved_kinds = False
        async with self._own_writes.turn(location):
            self._in_hand[location] = False
            try:
                await self._synchronize(occasion, goal, watch.held(location), may_create=may_create)
            finally:
                if self._in_hand.pop(location):
                    self._notice(location, watch.held(location))

    async def _synchronize(
        self, occasion: Occasion, goal: Goal, sighting: Sighting | None, *, may_create: bool
    ) -> None:
        firing, location = occasion.firing, goal.location
        holder = self._ledger.holders.get(location)
        owned = self._ledger.marks[holder].owned[location] if holder else None
        if holder == firing and owned and owned.wanted == goal.digest and _is_unchanged(owned, sighting):
            return
        if not (may_create or sighting):
            return
        is_expected = bool(holder or sighting) or self._writer.is_dry or occasion.is_retry
        live = await self._writer.read(goal.resource, location) if is_expected else None
        if live is None and (not may_create or (live := await self._create(occasion, goal)) is None):
            return
        shown = occasion.author.show(location)
        if is_terminating(live):
            raise Hindrance("Terminating", f"{shown} is being deleted, and is made again when it has gone")
        if owned and holder and self._is_held(location, live):
            if holder != firing:
                self._wait(firing, location)
                if holder.rule == firing.rule and includes(substance_of(live), substance_of(goal.value)):
                    return  # Several triggers of one rule may share an object.
                raise Hindrance("Conflict", f"{shown} is also wanted by {_shown(holder, occasion)}, which keeps it")
            if (owned.wanted, owned.content) != (goal.digest, self._own_writes.content_digest(live)):
                await self._replace(occasion, goal, live)
        elif (proof := proof_of(self._ledger, live)) and _same_policy(proof.firing, occasion):
            self._ledger.own(firing, location, Owned(uid_of(live), source=goal.source))
            await self._replace(occasion, goal, live)
        elif labels_name(live, occasion.active.record) and await self._agrees(occasion, goal, live):
            self._record(firing, goal, live)
            if labels_of(live).get(TRIGGER_LABEL, firing.uid) != firing.uid:
                await self._replace(occasion, goal, live)
        elif labels_name(live, occasion.active.record) and self._writer.trusts_labels_of(live):
            self._ledger.own(firing, location, Owned(uid_of(live), source=goal.source))
            await self._replace(occasion, goal, live)
        else:
            self._wait(firing, location)
            raise Hindrance("Conflict", f"{shown} exists and cannot be shown to be this policy's, so it is left alone")

    def hand_over(self, firing: Firing, location: Locator) -> bool:
        """Whether another firing wants this one's object, and now has it."""
        heirs = [each for each in self._waiting.get(location, ()) if each != firing and each in self._ledger.marks]
        if heirs:
            self._ledger.own(min(heirs), location, Owned(self._ledger.marks[firing].owned[location].uid))
            self._wake(min(heirs))
        return bool(heirs)

    async def remove(self, firing: Firing, record: RuleRecord, location: Locator) -> None:
        """Deletes an object of this firing's, or hands it to another that wants it."""
        async with self._own_writes.turn(location):
            if self._ledger.holders.get(location) != firing or self.hand_over(firing, location):
                return
            owned = self._ledger.marks[firing].owned[location]
            resource = self._served.at(location)
            live = await self._writer.read(resource, location) if resource else None
            if uid_of(live) == owned.uid and not is_terminating(live):
                await self._writer.delete(Author.of(record), live)
            self._ledger.disown(location)

    async def release(self, firing: Firing, record: RuleRecord, location: Locator) -> None:
        """The object stays, and no longer says that it is the policy's."""
        async with self._own_writes.turn(location):
            if self._ledger.holders.get(location) != firing:
                return
            resource = self._served.at(location)
            live = await self._writer.read(resource, location) if resource else None
            if live and self._is_held(location, live):
                labels = {key: text for key, text in labels_of(live).items() if key not in (POLICY_LABEL, RULE_LABEL)}
                annotations = {key: text for key, text in annotations_of(live).items() if key != OWNER_ANNOTATION}
                await self._writer.update(
                    Author.of(record), with_metadata(live, labels=labels, annotations=annotations)
                )
            self._ledger.disown(location)

    async def _create(self, occasion: Occasion, goal: Goal) -> Json:
        """None if it was made, or else the object that is in its place."""
        proof = sign_proof(self._ledger, occasion.proof_for(goal), goal.location)
        try:
            made = await self._writer.create(occasion.author, _annotated(goal.value, proof))
        except ApiError as error:
            if error.status != 409 or not (live := await self._writer.read(goal.resource, goal.location)):
                raise
            return live
        self._record(occasion.firing, goal, made)
        self._troubles.tell_done(occasion.active.record, occasion.active.rule.phase, made)
        return None

    async def _replace(self, occasion: Occasion, goal: Goal, live: Json) -> None:
        value, applying = goal.value, occasion.active.facts.server_side_apply
        is_signed = proof_of(self._ledger, live) == occasion.proof_for(goal)
        is_equal = substance_of(live) == substance_of(value) and labels_of(live) == labels_of(value)
        if is_signed and is_equal:
            self._record(occasion.firing, goal, live)
            return
        proof = sign_proof(self._ledger, occasion.proof_for(goal), goal.location, uid_of(live))
        value = _annotated(value, annotations_of(live)[OWNER_ANNOTATION] if is_signed else proof)
        version = {key: live["metadata"][key] for key in ("uid", "resourceVersion")}
        body = with_metadata(value, **version) if applying else replacement(value, live)
        try:
            live = await self._writer.update(occasion.author, body, applying=applying)
        except Hindrance as hindrance:
            # A controller may have filled in a field that cannot be emptied again, such as a claim's volume.
            if hindrance.reason != "Invalid" or not may_be_filled_in(live, value):
                raise
        self._record(occasion.firing, goal, live)

    async def _agrees(self, occasion: Occasion, goal: Goal, live: Json) -> bool:
        stored, wanted = substance_of(live), substance_of(goal.value)
        if stored == wanted or not includes(stored, wanted) or self._writer.is_dry:
            return includes(stored, wanted)
        try:
            # Only the API server can tell its defaults from what someone has added.
            return bool(
                substance_of(await self._writer.rehearse(occasion.author, replacement(goal.value, live))) == stored
            )
        except Hindrance as hindrance:
            if hindrance.reason != "Invalid":
                raise
            return may_be_filled_in(live, goal.value)

    def _record(self, firing: Firing, goal: Goal, stored: Json) -> None:
        content = self._own_writes.content_digest(stored)
        self._ledger.own(firing, goal.location, Owned(uid_of(stored), goal.digest, content, goal.source))

    def _is_held(self, location: Locator, live: Json) -> bool:
        holder = self._ledger.holders.get(location)
        return holder is not None and self._ledger.marks[holder].owned[location].uid == uid_of(live)

    def _wait(self, firing: Firing, location: Locator) -> None:
        self._waiting.setdefault(location, set()).add(firing)
        self._waits_for.setdefault(firing, set()).add(location)

    def _summarize(self, item: Json) -> Sighting:
        # An object that is being deleted differs from what we left, and is never taken up again.
        content = "" if is_terminating(item) else self._own_writes.content_digest(item)
        proof = proof_of(self._ledger, item) if content else None
        return Sighting(uid_of(item), content, str(labels_of(item).get(POLICY_LABEL)), proof)

    def _changed(self, transition: Transition[Sighting]) -> None:
        if transition.location in self._in_hand:
            self._in_hand[transition.location] = True
        else:
            self._notice(transition.location, transition.new)

    def _notice(self, location: Locator, sighting: Sighting | None) -> None:
        for firing in self._waiting.get(location, ()):
            self._wake(firing)
        holder = self._ledger.holders.get(location)
        owned = self._ledger.marks[holder].owned[location] if holder else None
        proof = sighting.proof if sighting and not (owned and owned.uid == sighting.uid) else None
        record = self._ledger.rules.get(proof.firing.rule) if proof else None
        if sighting and proof and record and proof.epoch == record.epoch:
            # We made it, and were killed before the ledger had it.
            self._ledger.own(proof.firing, location, Owned(sighting.uid, source=proof.source))
            self._ledger.marks[proof.firing].seen = ""
            self._wake(proof.firing)
        if holder and owned and not _is_unchanged(owned, sighting):
            self._wake(holder)


def _is_unchanged(owned: Owned, sighting: Sighting | None) -> bool:
    return sighting is not None and (sighting.uid, sighting.content) == (owned.uid, owned.content)


def _annotated(value: Json, proof: str) -> Json:
    return with_metadata(value, annotations={**annotations_of(value), OWNER_ANNOTATION: proof})


def _same_policy(signed_for: Firing, occasion: Occasion) -> bool:
    return f"{signed_for.rule}/".startswith(f"{occasion.author.name}/")


def _shown(holder: Firing, occasion: Occasion) -> str:
    """A tenant does not learn the names of other namespaces' objects."""
    return str(holder) if occasion.author.namespace in ("", holder.trigger.namespace) else holder.rule
