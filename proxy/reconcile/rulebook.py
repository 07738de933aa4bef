"""The rules that are in force, joined with what the ledger knows of them, and the fate of those that have gone."""

import secrets
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from time import time
from typing import Final

import structlog

from proxy.control.policy_conditions import Trouble
from proxy.kube.client import KubeClient, parse_reply
from proxy.kube.discovery import Resource
from proxy.kube.errors import ApiError
from proxy.kube.paths import name_selector
from proxy.model.request import OPERATIONS, Shape
from proxy.model.rule import Phase, Policy, Rule
from proxy.model.writes import WriteFacts
from proxy.policy.kind_registry import CLASSIC_POLICY_KINDS, POLICY_RESOURCES
from proxy.policy.meaning import authored_text
from proxy.policy.metadata import max_deletes_of
from proxy.policy.writes.last_wish import keeps_objects
from proxy.reconcile.ledger import RuleRecord, WriteLedger
from proxy.reconcile.moment import ClusterMoment, present_moment
from proxy.reconcile.objects import Locator, changed_at, created_at, revision_of, uid_of
from proxy.reconcile.rights import literal_resources
from proxy.reconcile.served import ServedKinds
from proxy.reconcile.watches import Reach
from proxy.reconcile.writer import Writer
from proxy.review.routing import is_named
from proxy.sources.cluster.source import ClusterPolicies
from proxy.sources.cluster.watch import path_of
from proxy.sources.store import PolicyStore
from proxy.values.json import Json, dig, list_at, text_at
from proxy.values.wildcard import matches

log = structlog.get_logger()

_RECALL: Final = 5
"""Seconds for the API server to tell the past versions of a policy."""
_SEEN_IN_STORED: Final = {"": ("CREATE", "UPDATE", "DELETE"), "status": ("UPDATE",), "binding": ("CREATE",)}
"""The requests that a watch shows, by subresource."""
_CONNECTIONS: Final = ("attach", "exec", "portforward", "proxy")


@dataclass(eq=False, slots=True)
class ActiveRule:
    name: str
    """Its key in the ledger."""
    rule: Rule
    facts: WriteFacts
    record: RuleRecord
    revision: str
    operations: dict[tuple[Resource, str], frozenset[str]] = field(default_factory=dict)
    """Those that it may match, by resource and subresource."""
    has_just_begun: bool = False
    is_swept: bool = False
    """Whether the objects that it may already have are known, so that its triggers can be handled."""
    may_adopt: bool = False
    """Whether there may be objects of its own for triggers that are older than it is."""

    @property
    def is_classic(self) -> bool:
        return self.rule.policy.kind in CLASSIC_POLICY_KINDS

    @property
    def resources(self) -> set[Resource]:
        return {resource for resource, _ in self.operations}

    def watched(self) -> Iterator[tuple[Reach, str]]:
        """What must be watched for its triggers, each with the subresource."""
        if self.rule.phase is not Phase.DELETE:
            for resource, subresource in self.operations:
                if subresource in _SEEN_IN_STORED:
                    yield Reach(resource, self.record.namespace), subresource


class Rulebook:
    """The files that the process began with count from its `start`, though it may win the Lease only later.

    `after_kyverno` says that Kyverno has been carrying the policies out until just now.
    """

    def __init__(
        self,
        store: PolicyStore,
        stored: ClusterPolicies | None,
        served: ServedKinds,
        ledger: WriteLedger,
        writer: Writer,
        *,
        client: KubeClient,
        start: ClusterMoment | None,
        after_kyverno: bool,
    ) -> None:
        self.active: dict[str, ActiveRule] = {}
        self.retired: dict[str, bool] = {}
        """The rules that are known to have gone, and whether their objects go with them."""
        self._client = client
        self._start = start
        self._store = store
        self._stored = stored
        self._served = served
        self._ledger = ledger
        self._writer = writer
        self._after_kyverno = after_kyverno
        self._began = int(time())
        self._unserved: set[str] = set()
        """The policies whose kind was not served when they were last looked for."""
        self._resources: list[Resource] = []
        if stored:
            stored.watch.on_version = self._note_version
            stored.watch.on_deletion = partial(self._note_version, is_deleted=True)

    async def refresh(self) -> list[ActiveRule]:
        """Gives the rules that are new or have changed. Raises a KubeError, and then changes nothing."""
        active, resources = {}, self._served.resources
        for policy in self._store.current.policies:
            for rule in policy.write_rules:
                name = _name_of(rule)
                known = self.active.get(name)
                if (
                    known
                    and known.rule is rule
                    and (resources is self._resources or known.operations == self._operations_of(rule))
                ):
                    active[name] = known
                elif activated := await self._activate(name, rule):
                    active[name] = activated
        # Nothing may be signed under a key or an epoch that a kill would lose.
        await self._ledger.save_head()
        changed = [each for name, each in active.items() if self.active.get(name) is not each]
        self.active, self._resources, self._start = active, resources, None
        self.retired = {name: deletes for name, deletes in self.retired.items() if name not in active}
        return changed

    async def retire(self) -> list[str]:
        """Gives the rules that have just been found gone. Raises a KubeError."""
        found = []
        for name, record in list(self._ledger.rules.items()):
            if name not in self.active and name not in self.retired:
                deletes = await self._fate_of(record)
                if deletes is not None:
                    self.retired[name] = deletes and await self._objects_go_with(record)
                    found.append(name)
        return found

    async def _objects_go_with(self, record: RuleRecord) -> bool:
        """Not if an edit that we missed may have orphaned them."""
        if not record.synchronize or record.orphans:
            return False
        if record.uid and not _was_seen_to_go(record):
            await self._recall_versions(record)
            if not (record.orphans or _was_seen_to_go(record)):
                event = "objects are kept, since the last version of their rule is unknown"
                log.warning(event, policy=str(record.location), rule=record.name)
                return False
        return not record.orphans

    def _note_version(self, policy: Json, *, is_deleted: bool = False) -> None:
        """To keep the objects, users edit a policy and then delete it at once, before the edit is in force."""
        records = [record for record in self._ledger.rules.values() if record.uid == uid_of(policy)]
        generation, keeps = dig(policy, "metadata", "generation") or 0, keeps_objects(policy) if records else {}
        for record in records:
            if record.name in keeps and generation > record.generation:
                record.generation, record.orphans = generation, record.orphans or keeps[record.name]
            if is_deleted if record.name in keeps else generation == record.generation + 1:
                record.gone_at = generation

    async def _recall_versions(self, record: RuleRecord) -> None:
        """For the edits and the deletion that no watch of ours saw, if the API server still has them."""
        resource = self._served.at(record.location)
        if resource is None:
            return
        path, query = path_of(resource, record.namespace), {"fieldSelector": name_selector(record.policy)}
        try:
            async with self._client.watch(path, str(record.since_revision), query=query, seconds=_RECALL) as lines:
                async for event in (parse_reply(line) async for line in lines):
                    if uid_of(dig(event, "object")) == record.uid:
                        self._note_version(event["object"], is_deleted=event["type"] == "DELETED")
                    if _was_seen_to_go(record):
                        return
        except ApiError as error:
            if error.status != 410:
                raise

    @property
    def has_doubts(self) -> bool:
        return len(self._ledger.rules) > len(self.active) + len(self.retired)

    async def _fate_of(self, record: RuleRecord) -> bool | None:
        """True if its author removed it, False if it has gone in some other way, and None if it may still be there."""
        policy = next((each for each in self._store.current.policies if _location_of(each) == record.location), None)
        if policy is not None and (policy.problems or any(rule.name == record.name for rule in policy.write_rules)):
            return None
        if not record.uid:
            return policy is not None  # A file that is not given is no file that was deleted.
        resource = self._served.at(record.location)
        if resource is None:
            self._unserved.add(record.uid)
            return None
        live = await self._writer.read(resource, record.location)
        if live is None and record.uid in self._unserved:
            return False
        self._unserved.discard(record.uid)
        if live is None:
            try:
                return await self._writer.has_gone(record.location, record.uid, known_since=record.since)
            except ApiError as error:
                if error.status != 404:
                    raise
                return None
        self._note_version(live)
        if policy is None or policy.uid != uid_of(live):
            return None
        return True if self._generation_of(policy) == dig(live, "metadata", "generation") else None

    async def _activate(self, name: str, rule: Rule) -> ActiveRule | None:
        facts, location = rule.facts.writes, _location_of(rule.policy)
        assert facts is not None
        record = self._ledger.rules.get(name) or RuleRecord(*location, rule.name)
        uid = rule.policy.uid if self._is_stored(rule.policy) else ""
        if is_new := name not in self._ledger.rules or record.uid != uid:
            if uid and not await self._date(record, facts, uid):
                return None
            if not uid:
                record.since, record.since_revision = self._start or await present_moment(self._client)
            # With no ledger, nothing shows that a run was missed, and one at the wrong hour cannot be undone.
            record.uid, record.generation, record.gone_at = uid, 0, 0
            record.last_run = max(record.last_run, record.since, self._began if self._ledger.is_new else 0)
        record.last_run = record.last_run or self._began
        record.max_deletes = max_deletes_of(rule.policy.annotations)
        is_broken = any(problem.rule in ("", rule.name) for problem in rule.policy.problems)
        fate = (facts.synchronize, facts.follows_trigger)
        if not is_broken and (not record.epoch or fate != (record.synchronize, record.follows_trigger)):
            record.epoch, record.synchronize, record.follows_trigger = secrets.token_hex(4), *fate
        generation = self._generation_of(rule.policy)
        record.orphans = facts.orphans or (record.orphans and generation < record.generation)
        record.generation = max(record.generation, generation)
        self._ledger.rules[name] = record
        revision = self._ledger.digest(uid, authored_text(rule.policy))
        return ActiveRule(name, rule, facts, record, revision, self._operations_of(rule), is_new)

    def _generation_of(self, policy: Policy) -> int:
        """0 unless it was compiled from the stored version that we know as the latest."""
        stored = self._stored.stored.get(policy.uid) if self._stored else None
        if (
            stored
            and stored.running
            and not stored.is_fallback
            and policy.is_compiled_from(stored.running.document.value)
        ):
            return int(stored.item.generation or 0)
        return 0

    def _is_stored(self, policy: Policy) -> bool:
        return bool(policy.uid) and not any(
            policy.is_compiled_from(each.value) for each in self._store.documents("files")
        )

    async def _date(self, record: RuleRecord, facts: WriteFacts, uid: str) -> bool:
        """Finds out when the rule began. False if its policy has gone meanwhile."""
        resource = self._served.at(record.location)
        live = await self._writer.read(resource, record.location) if resource else None
        if uid_of(live) != uid:
            return False
        is_unedited = dig(live, "metadata", "generation") == 1
        record.since = created_at(live) if is_unedited else changed_at(live)
        stored = self._stored.stored.get(uid) if self._stored else None
        record.since_revision = stored.item.version.revision if stored else revision_of(live)
        # What Kyverno did once must not be done again. A synchronized object should be there in any case.
        was_kyvernos = self._after_kyverno or (self._ledger.is_new and _has_kyvernos_status(live))
        if was_kyvernos and record.since < self._began and not facts.synchronize:
            record.since, record.since_revision = self._began, 0
        return True

    def _operations_of(self, rule: Rule) -> dict[tuple[Resource, str], frozenset[str]]:
        found: dict[tuple[Resource, str], frozenset[str]] = {}
        taken: set[tuple[str, str]] = set()
        for resource in self._served.resources:
            if (resource.group, resource.plural) not in taken and self._may_trigger(rule, resource):
                for subresource in ("", *resource.subresources):
                    if operations := _matched_operations(rule, resource, subresource):
                        found[resource, subresource] = operations
                        taken.add((resource.group, resource.plural))
        return found

    def obstacle_to(self, active: ActiveRule) -> Trouble | None:
        """What its text shows will keep it from doing anything."""
        operations = frozenset[str]().union(*active.operations.values())
        written = [resource for _, resource in literal_resources(active.facts.written, self._served)]
        if active.record.namespace:
            refused = sorted({each.kind for each in written if not self._writer.tenants_may_write(each)})
            if refused or not self._writer.serves_tenants:
                kinds = ", ".join(refused) or "anything"
                return Trouble("NotAllowed", f"namespaced policies may not write {kinds}: see --tenant-writes")
            if not operations and any(matches(target.kind, "Secret") for target in active.rule.match.targets):
                return Trouble("NotAllowed", "a namespaced policy sees no Secret unless --tenant-writes lists it")
        if active.facts.needs_requester and operations == {"UPDATE"}:
            return Trouble("NoRequester", "it needs to know who made an UPDATE, and that is not stored")
        if not operations and (unseen := sorted({each.subresource for each in active.rule.match.targets} - {"", "*"})):
            return Trouble("NotServed", f"no watch shows the requests for {', '.join(unseen)} that it matches")
        return None

    def _may_trigger(self, rule: Rule, resource: Resource) -> bool:
        if rule.policy.namespace and not self._writer.serves_tenants:
            return False
        if "watch" not in resource.verbs or (rule.policy.namespace and not resource.namespaced):
            return False
        # A tenant's rule would otherwise read the Secrets that lie in its namespace, which no lookup may.
        is_secret = (resource.group, resource.plural) == ("", "secrets")
        if rule.policy.namespace and is_secret and not self._writer.tenants_may_write(resource):
            return False
        return (resource.group, resource.plural) not in POLICY_RESOURCES or any(
            is_named(target) and (matches(target.kind, resource.kind) or matches(target.kind, resource.plural))
            for target in rule.match.targets
        )


def _was_seen_to_go(record: RuleRecord) -> bool:
    return bool(record.gone_at) and record.gone_at >= record.generation


def _matched_operations(rule: Rule, resource: Resource, subresource: str) -> frozenset[str]:
    possible = ("CONNECT",) if subresource in _CONNECTIONS else _SEEN_IN_STORED.get(subresource, ())
    if subresource and not any(matches(target.subresource, subresource) for target in rule.match.targets):
        return frozenset()
    kind = "Binding" if subresource == "binding" else resource.kind
    shape = Shape(resource.group, resource.version, resource.plural, subresource, kind, "", "")
    return frozenset(
        each for each in OPERATIONS if each in possible and rule.match.covers(shape._replace(operation=each))
    )


def _location_of(policy: Policy) -> Locator:
    return Locator(text_at(policy.document, "apiVersion").partition("/")[0], policy.kind, policy.namespace, policy.name)


def _name_of(rule: Rule) -> str:
    return "/".join(filter(None, (str(_location_of(rule.policy)), rule.name)))


def _has_kyvernos_status(policy: Json) -> bool:
    return any(text_at(each, "manager") == "kyverno" for each in list_at(policy, "metadata", "managedFields"))
