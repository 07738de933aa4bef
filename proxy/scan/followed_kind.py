"""One kind that rules match: which rules, and which of its objects are due for a pass."""

import asyncio
from collections.abc import Iterator, Sequence
from time import monotonic
from typing import Final

import orjson

from proxy.findings.admitted import AdmittedFinding, is_seen_only_at_admission
from proxy.kube.discovery import Resource
from proxy.kube.errors import ApiError, KubeError
from proxy.model.rule import Rule
from proxy.policy.scan_facts import scan_facts
from proxy.scan.ledger import KindKey, rank_of
from proxy.scan.rule_book import RuleBook, shape_of
from proxy.values.json import Json

EVERYWHERE: Final = ""
_FIRST_RETRY: Final = 1.0
_LONGEST_RETRY: Final = 60.0
_FIRST_REVISIT: Final = 5.0
_LONGEST_REVISIT: Final = 1800.0
_BOOKKEEPING: Final = ("resourceVersion", "managedFields")


class FollowedKind:
    """Time is counted in epochs. An object that was last judged before the epoch that is due must be judged again."""

    def __init__(self, resource: Resource) -> None:
        self.resource = resource
        self.key = KindKey(resource.group, resource.kind)
        self.rank = rank_of(resource.kind)
        self.rules: Sequence[Rule] = ()
        self.due: dict[str, int] = {}
        """The epoch, by namespace or for `EVERYWHERE`."""
        self.error: KubeError | None = None
        """Why the last pass failed."""
        self.retry_at = 0.0
        self.was_listed = False
        self.deleted: set[str] | None = None
        """During a pass, the uids that the watch saw go, which the list may still hold."""
        self.watch: asyncio.Task[None] | None = None
        self.revisit_at = float("inf")
        self._doubtful: set[str] = set()
        self._revisit_delay = _FIRST_REVISIT
        self._retry_delay = _FIRST_RETRY
        self._inputs: dict[str, frozenset[object]] = {}
        self._looks_up = False
        self._has_exceptions = False

    def take_rules(self, rules: Sequence[Rule], book: RuleBook, epoch: int) -> None:
        """A namespaced policy that changed makes only its own namespace due."""
        by_home: dict[str, list[Rule]] = {}
        for rule in rules:
            by_home.setdefault(rule.policy.namespace, []).append(rule)
        inputs = {home: frozenset[object]((*own, *book.exceptions_to(own))) for home, own in by_home.items()}
        for home in inputs.keys() | self._inputs.keys():
            if inputs.get(home) != self._inputs.get(home):
                self.make_due(home if self.was_listed else EVERYWHERE, epoch)
        self.rules, self._inputs = rules, inputs
        self._has_exceptions = any(len(inputs[home]) > len(own) for home, own in by_home.items())
        self._looks_up = any(
            rule.facts.lookup_names or rule.facts.reads or rule.facts.pins_images
            for policy in {rule.policy for rule in rules}
            for rule in policy.rules
        )

    def make_due(self, namespace: str, epoch: int) -> None:
        if namespace == EVERYWHERE or self.resource.namespaced:
            self.due[namespace] = max(self.due.get(namespace, 0), epoch)

    def concerns(self, namespace: str) -> bool:
        """A tenant's policy must not have the objects of all namespaces judged and remembered."""
        return EVERYWHERE in self._inputs or namespace in self._inputs

    def due_epoch(self, namespace: str) -> int:
        return max(self.due.get(EVERYWHERE, 0), self.due.get(namespace, 0))

    @property
    def is_forbidden(self) -> bool:
        return isinstance(self.error, ApiError) and self.error.status in (401, 403, 405)

    @property
    def reads_namespaces(self) -> bool:
        """An exception may select by namespace, though its rule does not."""
        reads = (read for rule in self.rules for read in rule.facts.reads)
        return self._has_exceptions or any(read.path.resource == "namespaces" for read in reads)

    def failed(self, error: KubeError) -> None:
        self.error, self.retry_at = error, monotonic() + self._retry_delay
        self._retry_delay = min(self._retry_delay * 2, _LONGEST_RETRY)

    def succeeded(self) -> None:
        self.error, self._retry_delay = None, _FIRST_RETRY
        if not self._doubtful:
            self._revisit_delay = _FIRST_REVISIT

    def doubt(self, namespace: str) -> bool:
        """A lookup failed for an object there, and may work long before the next full pass. True if that is news."""
        is_first = not self._doubtful
        if is_first:
            self.revisit_at = monotonic() + self._revisit_delay
        self._doubtful.add(namespace)
        return is_first

    def revisit_doubts(self) -> None:
        """Such an object counts as never judged, so the first epoch makes it due, and no other."""
        if self.revisit_at <= monotonic():
            for namespace in self._doubtful:
                self.make_due(namespace, 1)
            self._doubtful.clear()
            self.revisit_at, self._revisit_delay = float("inf"), min(self._revisit_delay * 2, _LONGEST_REVISIT)

    def fingerprint(self, value: Json) -> int:
        """Equal for versions of an object that need not be judged twice. 0 if every version is to be judged.

        A status changes often. Where rules make lookups, it therefore waits for the next pass.
        """
        if not self._looks_up or self.resource.kind == "ReplicaSet":
            return 0
        metadata = {key: part for key, part in value["metadata"].items() if key not in _BOOKKEEPING}
        try:
            return hash(orjson.dumps(value | {"metadata": metadata, "status": None}, option=orjson.OPT_SORT_KEYS))
        except orjson.JSONEncodeError:  # It is nested deeper than orjson writes.
            return 0

    def as_just_admitted(self) -> Iterator[AdmittedFinding]:
        """The rules that ran when an object was created, and that can run again with no more than the object."""
        shape = shape_of(self.resource)
        for rule in self.rules:
            if is_seen_only_at_admission(rule, shape) and not scan_facts(rule.policy).reads_requester:
                yield AdmittedFinding(rule.policy.kind, rule.policy.key, rule.name, "CREATE")
