"""What `serve` says in the status of policy objects. Nothing but `status` is ever written."""

import asyncio
import time
from collections.abc import Callable, Container, Iterator
from functools import partial
from typing import Final, NamedTuple

from proxy.control.lookup_rights import LookupRights
from proxy.control.policy_conditions import StatusCondition, edit_status
from proxy.control.stamps.stamper import Stamper
from proxy.control.status_layout import OWN_TYPES, READY, SUCCEEDED, PolicyStatus
from proxy.control.webhooks.beside_kyverno import SwitchStage
from proxy.control.webhooks.state import WebhookState
from proxy.documents.fields import Fault
from proxy.kube.access_review import Right, right_for
from proxy.kube.client import KubeClient
from proxy.kube.errors import ApiError
from proxy.kube.pacing import Pacer
from proxy.kube.reconciler import Reconciler
from proxy.model.facts import ApiRead
from proxy.model.lookup import ApiCall
from proxy.model.rule import Policy
from proxy.policy.status_details import status_details
from proxy.sources.cluster.choice import StoredPolicy
from proxy.sources.cluster.source import ClusterPolicies
from proxy.sources.cluster.stored_status import StoredStatus, summarize_status
from proxy.values.json import Json, dig, text_at
from proxy.values.kubernetes.timestamp import format_timestamp

_REASONS: Final = {
    Fault.INVALID: "Invalid",
    Fault.UNSAFE: "Unsafe",
    Fault.UNSUPPORTED: "NotSupported",
    Fault.NEEDS_SETTING: "NeedsSetting",
}
_OUR_REASONS: Final = frozenset(
    {*_REASONS.values(), SUCCEEDED, "Expired", "Unregistered", "NeverCalled", "NeedsReconcile"}
)
_WRITES_A_STEP: Final = 100
"""After these the policies are looked at anew, so that one namespace's many do not keep another's waiting."""
_MOST_RIGHTS: Final = 32
"""Of one policy, that are asked about."""
_API_SERVER_LAG: Final = 0.1
_EXPIRY_CHECK: Final = 2.0
_CHECK_FOR_EACH_OBJECT: Final = 0.02
"""Seconds. A check goes over every object and holds up reviews, so a large cluster gets fewer."""


class _WrittenStatus(NamedTuple):
    wanted: StoredStatus
    stored: StoredStatus
    """What the API server kept of it, which a CRD's schema may have pruned or added to."""
    revision: int


class _DueStatus(NamedTuple):
    stored: StoredPolicy
    report: PolicyStatus
    wanted: StoredStatus


class _ExpectedStatus(NamedTuple):
    report: PolicyStatus
    summary: StoredStatus


class StatusWriter:
    def __init__(
        self,
        client: KubeClient,
        policies: ClusterPolicies,
        registration: WebhookState,
        about_to_store: Callable[[], Container[str]],
        stamper: Stamper,
        *,
        signs: bool,
    ) -> None:
        """`about_to_store` gives the uids of policies whose version in force is not stored yet, but soon will be."""
        self._about_to_store = about_to_store
        self._stamper = stamper
        self._signs = signs
        self.reconciler = Reconciler("status", self._write_all, rest=0.1)
        self.rights = LookupRights(client, self.reconciler.wake)
        self._client = client
        self._policies = policies
        self._registration = registration
        self._expected: dict[str, _ExpectedStatus] = {}
        """So that the rules of a policy are not written out again at each step."""
        self._written: dict[str, _WrittenStatus] = {}
        self._failed: set[str] = set()

    @property
    def _is_kyvernos(self) -> bool:
        return self._registration.division.stage is not SwitchStage.ALONE

    async def _write_all(self) -> float:
        present = self._policies.stored
        self._expected = {uid: each for uid, each in self._expected.items() if uid in present}
        self._written = {uid: last for uid, last in self._written.items() if uid in present}
        self._failed &= present.keys()
        if self._is_kyvernos or not self._registration.synced:
            return _EXPIRY_CHECK
        due, pacer = [], Pacer()
        for stored, report in list(self._reports()):
            if self._is_due(stored, wanted := self._summary_of(stored.item.uid, report)):
                due.append(_DueStatus(stored, report, wanted))
            await pacer.pause()
        due.sort(key=lambda each: each.stored.item.uid in self._failed)
        if due:
            await asyncio.sleep(_API_SERVER_LAG)  # Whoever waits for Ready then finds the webhook in effect.
        failure = None
        for each in due[:_WRITES_A_STEP]:
            if self._is_kyvernos:
                break
            try:
                await self._write(each)
            except ApiError as error:
                self._failed.add(each.stored.item.uid)
                failure = error
        if failure:
            raise failure
        return 0 if len(due) > _WRITES_A_STEP else max(_EXPIRY_CHECK, _CHECK_FOR_EACH_OBJECT * len(present))

    def _reports(self) -> Iterator[tuple[StoredPolicy, PolicyStatus]]:
        compiled = {text_at(each.document, "metadata", "uid"): each for each in self._registration.policies.policies}
        needs = {uid: _rights_of(compiled[uid]) for uid in self._policies.stored if uid in compiled}
        for entry in self._policies.global_entries:
            if isinstance(call := entry.source, ApiCall) and (
                right := right_for(ApiRead((), call.path, call.method), "")
            ):
                needs[text_at(entry.document, "metadata", "uid")] = [right]
        self.rights.follow(right for rights in needs.values() for right in rights)
        if not self._registration.current:
            return
        unstored = self._about_to_store()
        for uid, stored in self._policies.stored.items():
            # Whoever waits for the status can count on the policy after a restart, since it is stored first.
            if uid in unstored or "status" not in stored.resource.subresources:
                continue
            policy = compiled.get(uid)
            ready, missing = self._readiness(stored, policy), self.rights.missing(needs.get(uid, ()))
            if ready and missing is not None:
                yield stored, PolicyStatus(stored.kind, stored.item.generation, ready, tuple(missing), policy)

    def _readiness(self, stored: StoredPolicy, policy: Policy | None) -> StatusCondition | None:
        """None while the webhooks are being changed."""
        registration, not_ready = self._registration, partial(StatusCondition, READY, "False")
        if problems := self._policies.problems_of(stored):
            return not_ready(_REASONS[problems[0].fault], _consequence(stored) + "; ".join(map(str, problems)))
        if stored.item.expires <= time.time():
            moment = format_timestamp(max(stored.item.expires, 0))
            return not_ready("Expired", f"the exception expired at {moment}")
        if registration.unregistered:
            return not_ready("Unregistered", "admission-proxy unregister has taken the webhooks out")
        if not registration.complete:
            return None
        if policy and policy.write_rules:
            if not self._stamper.beacon.value:
                message = "its rules that generate, change stored objects or delete need `reconcile`, which is not"
                return not_ready(
                    "NeedsReconcile", f"{message} installed: set reconcile.enabled. Any others are in force"
                )
            if self._signs and not self._stamper.is_ready_for(policy, registration.hooks()):
                return None
        rules, coverer = policy.rules if policy and policy.admission else [], registration.coverer
        if rules and all(map(coverer.is_out_of_reach, rules)):
            message = "it matches only virtual resources, namespaces that are left out, or what is not served"
            return not_ready("NeverCalled", message)
        absent = {kind for rule in rules if rule.generated_from is None for kind in coverer.not_served(rule)}
        note = f", but the cluster does not serve {', '.join(sorted(absent))}" if absent else ""
        return StatusCondition(READY, "True", SUCCEEDED, f"Ready{note}")

    def _summary_of(self, uid: str, report: PolicyStatus) -> StoredStatus:
        if uid not in self._expected or self._expected[uid].report != report:
            self._expected[uid] = _ExpectedStatus(report, summarize_status(report.written_over({}, _details(report))))
        return self._expected[uid].summary

    def _is_due(self, stored: StoredPolicy, wanted: StoredStatus) -> bool:
        present, last = _our_part(stored.item.status), self._written.get(stored.item.uid)
        if present == wanted:
            return False
        if last is None or last.wanted != wanted:
            return True
        if stored.item.version.revision <= last.revision or present == last.stored:
            return False
        # Another controller's word stands once it has replaced ours.
        return not present.conditions or present.conditions[0].reason in _OUR_REASONS

    async def _write(self, due: _DueStatus) -> None:
        edit = partial(due.report.written_over, details=_details(due.report))
        if result := await edit_status(self._client, due.stored, edit):
            kept = _our_part(summarize_status(dig(result, "status")))
            self._written[due.stored.item.uid] = _WrittenStatus(
                due.wanted, kept, int(result["metadata"]["resourceVersion"])
            )


def _our_part(status: StoredStatus) -> StoredStatus:
    return status._replace(conditions=status.only(*OWN_TYPES))


def _details(report: PolicyStatus) -> dict[str, Json]:
    return status_details(report.policy) if report.policy else {}


def _rights_of(policy: Policy) -> list[Right]:
    reads = (read for rule in policy.rules if policy.admission and not rule.generated_from for read in rule.facts.reads)
    return list(dict.fromkeys(filter(None, (right_for(read, policy.namespace) for read in reads))))[:_MOST_RIGHTS]


def _consequence(stored: StoredPolicy) -> str:
    if stored.is_fallback:
        return "The last good version stays in force. "
    if stored.running or not stored.item.claim:
        return ""
    return f"It does not run, so requests for its kinds are {'refused' if stored.item.claim.refuses else 'reported'}. "
