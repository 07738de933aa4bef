"""The Ready condition of policy objects. Nothing but `status` is ever written."""

import asyncio
from collections.abc import Callable, Container
from typing import Final, NamedTuple

from proxy.control.own_objects import MERGE_PATCH, Watched, timestamp
from proxy.control.webhooks.state import WebhookState
from proxy.documents.fields import Fault
from proxy.kube.client import KubeClient
from proxy.kube.errors import ApiError
from proxy.kube.installation import REGISTRATION_API, ObjectRef
from proxy.kube.reconciler import Reconciler
from proxy.policy.kind_registry import CEL_GROUP
from proxy.sources.cluster.admission import expiry_problem
from proxy.sources.cluster.choice import StoredPolicy
from proxy.sources.cluster.policy_object import LONGEST_MESSAGE, conditions_of
from proxy.sources.cluster.source import ClusterPolicies
from proxy.sources.cluster.watch import path_of
from proxy.values.json import Json, text_at

KYVERNO_WEBHOOKS: Final = ObjectRef(
    REGISTRATION_API, "ValidatingWebhookConfiguration", "", "kyverno-policy-validating-webhook-cfg"
)
"""Kyverno keeps this for as long as it is installed."""

_REASONS: Final = {
    Fault.INVALID: "Invalid",
    Fault.UNSAFE: "Unsafe",
    Fault.UNSUPPORTED: "NotSupported",
    Fault.NEEDS_SETTING: "NeedsSetting",
}
_OUR_REASONS: Final = frozenset({*_REASONS.values(), "InForce", "Expired", "Unregistered", "NeverCalled"})
_WRITES_A_STEP: Final = 100
"""After these the policies are looked at anew, so that one namespace's many do not keep another's waiting."""
_API_SERVER_LAG: Final = 0.1
_EXPIRY_CHECK: Final = 2.0


class ReadyCondition(NamedTuple):
    status: str
    reason: str
    message: str


class StatusWriter:
    def __init__(
        self,
        client: KubeClient,
        policies: ClusterPolicies,
        registration: WebhookState,
        about_to_store: Callable[[], Container[str]],
    ) -> None:
        """`about_to_store` gives the uids of policies whose version in force is not stored yet, but soon will be."""
        self._about_to_store = about_to_store
        self.reconciler = Reconciler("status", self._write_all, rest=0.1)
        self.kyverno = Watched(client, KYVERNO_WEBHOOKS, self.reconciler.wake)
        self._client = client
        self._policies = policies
        self._registration = registration
        self._written: dict[str, tuple[Json, ReadyCondition]] = {}
        self._failed: set[str] = set()

    async def _write_all(self) -> float:
        self._written = {uid: last for uid, last in self._written.items() if uid in self._policies.stored}
        self._failed &= self._policies.stored.keys()
        if not self.kyverno.synced or self.kyverno.value or not self._registration.synced:
            return _EXPIRY_CHECK
        due = [(uid, each, verdict) for uid, each, verdict in self._verdicts() if self._is_due(uid, each, verdict)]
        due.sort(key=lambda each: each[0] in self._failed)
        if due:
            await asyncio.sleep(_API_SERVER_LAG)  # Whoever waits for Ready then finds the webhook in effect.
        failure = None
        for uid, stored, verdict in due[:_WRITES_A_STEP]:
            if self.kyverno.value:
                break
            try:
                await self._write(stored, verdict)
                self._written[uid] = stored.item.generation, verdict
            except ApiError as error:
                if error.status not in (404, 409):  # It has changed since, and the watch will bring that.
                    self._failed.add(uid)
                    failure = error
        if failure:
            raise failure
        return 0 if len(due) > _WRITES_A_STEP else _EXPIRY_CHECK

    def _verdicts(self) -> list[tuple[str, StoredPolicy, ReadyCondition]]:
        registration = self._registration
        called: dict[str, bool] = {}
        absent: dict[str, set[str]] = {}
        for rule in registration.rules:
            key = text_at(rule.policy.document, "metadata", "uid")
            called[key] = called.get(key, False) or not registration.coverer.is_out_of_reach(rule)
            if rule.generated_from is None:
                absent.setdefault(key, set()).update(registration.coverer.not_served(rule))
        verdicts, unstored = [], self._about_to_store()
        for uid, stored in self._policies.stored.items():
            if uid in unstored:
                continue  # Whoever waits for the status can then count on it after a restart.
            if problems := self._policies.problems_of(stored):
                message = _consequence(stored) + "; ".join(map(str, problems))
                verdict = ReadyCondition("False", _REASONS[problems[0].fault], message[:LONGEST_MESSAGE])
            elif expired := expiry_problem(stored.item.kind, stored.item.expires):
                verdict = ReadyCondition("False", "Expired", expired.message)
            elif registration.unregistered:
                verdict = ReadyCondition(
                    "False", "Unregistered", "admission-proxy unregister has taken the webhooks out"
                )
            elif not registration.complete:
                continue
            elif not called.get(uid, True):
                message = "it matches only virtual resources, namespaces that are left out, or what is not served"
                verdict = ReadyCondition("False", "NeverCalled", message)
            else:
                kinds = ", ".join(sorted(absent.get(uid, ())))
                message = f"Ready, but the cluster does not serve {kinds}" if kinds else "Ready"
                verdict = ReadyCondition("True", "InForce", message[:LONGEST_MESSAGE])
            verdicts.append((uid, stored, verdict))
        return verdicts

    def _is_due(self, uid: str, stored: StoredPolicy, verdict: ReadyCondition) -> bool:
        if "status" not in stored.resource.subresources:
            return False
        generation, present = stored.item.generation, stored.item.ready
        if present.reason in _OUR_REASONS:
            said = ReadyCondition(present.status, present.reason, present.message)
            return said != verdict or present.observed_generation not in (None, generation)
        # Another controller's word stands if it agrees with ours, or if it has already replaced ours.
        return present.status != verdict.status and self._written.get(uid) != (generation, verdict)

    async def _write(self, stored: StoredPolicy, verdict: ReadyCondition) -> None:
        item, present = stored.item, stored.item.ready
        condition = verdict._asdict() | {
            "type": "Ready",
            "observedGeneration": item.generation,
            "lastTransitionTime": (present.status == verdict.status and present.since) or timestamp(),
        }
        path = path_of(stored.resource, item.namespace, item.name)
        conditions = [] if present.is_alone else conditions_of(await self._client.request("GET", path))
        status: Json = {"conditions": [*(each for each in conditions if text_at(each, "type") != "Ready"), condition]}
        if stored.kind.group == CEL_GROUP:
            status["conditionStatus"] = status | {"ready": verdict.status == "True", "message": verdict.message}
        await self._client.request(
            "PATCH",
            f"{path}/status",
            body={"metadata": {"resourceVersion": str(item.version.revision)}, "status": status},
            content_type=MERGE_PATCH,
        )


def _consequence(stored: StoredPolicy) -> str:
    if stored.is_fallback:
        return "The last good version stays in force. "
    if stored.running or not stored.item.claim:
        return ""
    return f"It does not run, so requests for its kinds are {'refused' if stored.item.claim.refuses else 'reported'}. "
