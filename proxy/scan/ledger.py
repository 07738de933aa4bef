"""A small record of each object that has been judged, from which come the totals and what a controller has said."""

import sys
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Final, NamedTuple

from proxy.kube.informer import Key
from proxy.model.rule import Rule
from proxy.values.json import Json, dig, list_at, text_at
from proxy.values.kubernetes.owners import ObjectName, Owners, controller_of

_RANKS: Final = {"ReplicaSet": 1, "ReplicationController": 1, "Job": 1, "Pod": 2}
_MADE_BY: Final = {
    "Pod": ("ReplicaSet", "ReplicationController", "StatefulSet", "DaemonSet", "Job"),
    "ReplicaSet": ("Deployment",),
    "Job": ("CronJob",),
}
"""A Pod that names any other built-in kind as its controller was not made by it."""


def rank_of(kind: str) -> int:
    """Only an object of a lower rank can speak for another, so two objects cannot hide each other's findings."""
    return _RANKS.get(kind, 0)


def is_history(value: Json) -> bool:
    """A Deployment keeps the ReplicaSets of its earlier versions, with no Pods, for a rollback."""
    if value["kind"] != "ReplicaSet" or controller_of(value) is None:
        return False
    return dig(value, "spec", "replicas") == 0 and not dig(value, "status", "replicas")


class Verdict(NamedTuple):
    policy_kind: str
    policy: str
    rule: str
    """As its author named it, so that a Pod's verdict equals that of autogen's rule for its controller."""
    result: str
    controls: str = ""
    """Those that fail in a `podSecurity` rule. A Pod that breaks more than its controller has a finding of its own."""

    @classmethod
    def of(cls, rule: Rule, word: str, controls: str = "") -> "Verdict":
        return cls(rule.policy.kind, rule.policy.key, rule.generated_from or rule.name, word, controls)


Verdicts = frozenset[Verdict]
NO_VERDICTS: Final[Verdicts] = frozenset()


class ObjectRecord:
    __slots__ = ("controllers", "counted", "fingerprint", "judged", "revision", "seen", "uid", "verdicts")

    def __init__(self, uid: str) -> None:
        self.uid = uid
        self.revision = 0
        self.fingerprint = 0
        self.judged = 0
        """The epoch in which it was last judged."""
        self.seen = 0
        """The epoch in which it was last known to exist."""
        self.verdicts = NO_VERDICTS
        self.counted = NO_VERDICTS
        """Those that no controller has too."""
        self.controllers: tuple[ObjectName, ...] = ()
        """Those that could speak for it. Empty unless it has something to report."""


class KindKey(NamedTuple):
    group: str
    kind: str


class ObjectKey(NamedTuple):
    kind: KindKey
    namespace: str
    name: str


class Ledger:
    def __init__(self) -> None:
        self.records: dict[KindKey, dict[Key, ObjectRecord]] = {}
        self.owners = Owners()
        self._dependents: dict[tuple[str, ObjectName], set[ObjectKey]] = {}
        self._shared: dict[object, Json] = {}

    def get(self, key: ObjectKey) -> ObjectRecord | None:
        return self.records.get(key.kind, _NO_RECORDS).get((key.namespace, key.name))

    def add(self, key: ObjectKey, uid: str) -> ObjectRecord:
        record = self.records.setdefault(key.kind, {})[sys.intern(key.namespace), key.name] = ObjectRecord(uid)
        return record

    def remove(self, key: ObjectKey) -> None:
        record = self.records[key.kind].pop((key.namespace, key.name))
        self.depend(key, record, ())
        self.owners.forget({"kind": key.kind.kind, "metadata": {"namespace": key.namespace, "name": key.name}})

    def keys(self, kind: KindKey) -> list[ObjectKey]:
        return [ObjectKey(kind, *key) for key in self.records.get(kind, ())]

    def shared(self, verdicts: Iterable[Verdict]) -> Verdicts:
        """Most objects have one of a few sets of verdicts, and each set is kept once."""
        found = frozenset(verdicts)
        kept: Verdicts = self._shared.setdefault(found, found)
        return kept

    def tidy(self) -> None:
        self._shared = {each: each for record in self._all() for each in (record.verdicts, record.counted)}

    def controllers_of(self, value: Json) -> tuple[ObjectName, ...]:
        rank = rank_of(value["kind"])
        if not rank or (controller := controller_of(value)) is None:
            return ()
        above = dict.fromkeys((controller, self.owners.workload_of(value)))
        found = tuple(each for each in above if rank_of(each.kind) < rank)
        kept: tuple[ObjectName, ...] = self._shared.setdefault(found, found)
        return kept

    def is_made_by_controller(self, value: Json) -> bool:
        """Whoever creates an object writes its owner references, and may name a controller just to hide behind it."""
        reference = next(each for each in list_at(value, "metadata", "ownerReferences") if each.get("controller"))
        kind = KindKey(text_at(reference, "apiVersion").rpartition("/")[0], text_at(reference, "kind"))
        is_built_in = "." not in kind.group or kind.group.endswith(".k8s.io")
        if is_built_in and kind.kind not in _MADE_BY.get(value["kind"], ()):
            return False
        if kind not in self.records:
            return is_built_in  # No rule matches ReplicaSets, say, so the Deployment's name must do.
        record = self.get(ObjectKey(kind, text_at(value, "metadata", "namespace"), text_at(reference, "name")))
        return record is not None and record.uid == reference.get("uid")

    def records_of(self, namespace: str, controller: ObjectName) -> Iterator[ObjectRecord]:
        for kind, records in self.records.items():
            if kind.kind == controller.kind and (record := records.get((namespace, controller.name))):
                yield record

    def depend(self, key: ObjectKey, record: ObjectRecord, controllers: tuple[ObjectName, ...]) -> None:
        for controller in record.controllers:
            dependents = self._dependents[key.namespace, controller]
            dependents.discard(key)
            if not dependents:
                del self._dependents[key.namespace, controller]
        record.controllers = controllers
        for controller in controllers:
            self._dependents.setdefault((key.namespace, controller), set()).add(key)

    def dependents(self, key: ObjectKey) -> Iterable[ObjectKey]:
        """The objects whose reports may change with this one's verdicts."""
        return self._dependents.get((key.namespace, ObjectName(key.kind.kind, key.name)), ())

    def totals(self) -> Counter[Verdict]:
        totals: Counter[Verdict] = Counter()
        for verdicts, objects in Counter(record.counted for record in self._all()).items():
            for verdict in verdicts:
                totals[verdict] += objects
        return totals

    def violating_objects(self) -> Counter[str]:
        """By namespace."""
        sets = {record.counted for record in self._all()}
        failing = {verdicts for verdicts in sets if any(each.result == "fail" for each in verdicts)}
        return Counter(
            namespace
            for records in self.records.values()
            for (namespace, _), record in records.items()
            if record.counted in failing
        )

    def __len__(self) -> int:
        return sum(map(len, self.records.values()))

    def _all(self) -> Iterator[ObjectRecord]:
        for records in self.records.values():
            yield from records.values()


_NO_RECORDS: Final[dict[Key, ObjectRecord]] = {}
