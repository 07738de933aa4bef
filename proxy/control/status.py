"""The Ready condition of policy objects. Nothing but `status` is ever written."""

import asyncio
from typing import Final, NamedTuple

from proxy.control.chore import Chore
from proxy.control.cluster_policies import ClusterPolicies, Stored
from proxy.control.installation import REGISTRATION_API, Place
from proxy.control.policy_check import expiry_problem
from proxy.control.policy_kinds import CEL_GROUP
from proxy.control.policy_watch import path_of
from proxy.control.registration import Registration
from proxy.control.stored import MERGE_PATCH, Watched, timestamp
from proxy.kube.client import KubeClient
from proxy.kube.errors import ApiError
from proxy.model.fields import Fault
from proxy.values.data import Json, dig, list_at, text_at

KYVERNO_WEBHOOKS: Final = Place(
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
_LONGEST_MESSAGE: Final = 4096
_API_SERVER_LAG: Final = 0.1
_EXPIRY_CHECK: Final = 2.0


class Verdict(NamedTuple):
    status: str
    reason: str
    message: str


class StatusWriter:
    def __init__(self, client: KubeClient, policies: ClusterPolicies, registration: Registration) -> None:
        self.chore = Chore("status", self._write_all, rest=0.1)
        self.kyverno = Watched(client, KYVERNO_WEBHOOKS, self.chore.wake)
        self._client = client
        self._policies = policies
        self._registration = registration
        self._written: dict[str, tuple[Json, Verdict]] = {}

    async def _write_all(self) -> float:
        self._written = {uid: last for uid, last in self._written.items() if uid in self._policies.stored}
        if not self.kyverno.synced or self.kyverno.value or not self._registration.synced:
            return _EXPIRY_CHECK
        due = [(uid, each, verdict) for uid, each, verdict in self._verdicts() if self._is_due(uid, each, verdict)]
        if due:
            await asyncio.sleep(_API_SERVER_LAG)  # Whoever waits for Ready then finds the webhook in effect.
        failure = None
        for uid, stored, verdict in due:
            if self.kyverno.value:
                break
            try:
                await self._write(stored, verdict)
                self._written[uid] = dig(stored.item, "metadata", "generation"), verdict
            except ApiError as error:
                if error.status not in (404, 409):  # It has changed since, and the watch will bring that.
                    failure = error
        if failure:
            raise failure
        return _EXPIRY_CHECK

    def _verdicts(self) -> list[tuple[str, Stored, Verdict]]:
        registration = self._registration
        called: dict[str, bool] = {}
        absent: dict[str, set[str]] = {}
        for rule in registration.rules:
            key = text_at(rule.policy.document, "metadata", "uid")
            called[key] = called.get(key, False) or not registration.coverer.is_out_of_reach(rule)
            if rule.generated_from is None:
                absent.setdefault(key, set()).update(registration.coverer.not_served(rule))
        verdicts = []
        for uid, stored in self._policies.stored.items():
            if problems := self._policies.problems_of(stored):
                kept = stored.running is not None and stored.running is not stored.document
                message = "The last good version stays in force. " * kept + "; ".join(map(str, problems))
                verdict = Verdict("False", _REASONS[problems[0].fault], message[:_LONGEST_MESSAGE])
            elif expired := expiry_problem(stored.item):
                verdict = Verdict("False", "Expired", expired.message)
            elif registration.unregistered:
                verdict = Verdict("False", "Unregistered", "admission-proxy unregister has taken the webhooks out")
            elif not registration.complete:
                continue
            elif not called.get(uid, True):
                message = "it matches only virtual resources, namespaces that are left out, or what is not served"
                verdict = Verdict("False", "NeverCalled", message)
            else:
                kinds = ", ".join(sorted(absent.get(uid, ())))
                message = f"Ready, but the cluster does not serve {kinds}" if kinds else "Ready"
                verdict = Verdict("True", "InForce", message[:_LONGEST_MESSAGE])
            verdicts.append((uid, stored, verdict))
        return verdicts

    def _is_due(self, uid: str, stored: Stored, verdict: Verdict) -> bool:
        if "status" not in stored.resource.subresources:
            return False
        generation = dig(stored.item, "metadata", "generation")
        present = _ready_condition(stored)
        if present.get("reason") in _OUR_REASONS:
            said = Verdict(*(text_at(present, key) for key in Verdict._fields))
            return said != verdict or present.get("observedGeneration", generation) != generation
        # Another controller's word stands if it agrees with ours, or if it has already replaced ours.
        return present.get("status") != verdict.status and self._written.get(uid) != (generation, verdict)

    async def _write(self, stored: Stored, verdict: Verdict) -> None:
        metadata, present = stored.item["metadata"], _ready_condition(stored)
        since = present.get("lastTransitionTime") if present.get("status") == verdict.status else None
        condition = verdict._asdict() | {
            "type": "Ready",
            "observedGeneration": metadata.get("generation"),
            "lastTransitionTime": since or timestamp(),
        }
        others = [each for each in _conditions(stored) if text_at(each, "type") != "Ready"]
        status: Json = {"conditions": [*others, condition]}
        if stored.kind.group == CEL_GROUP:
            status["conditionStatus"] = status | {"ready": verdict.status == "True", "message": verdict.message}
        await self._client.request(
            "PATCH",
            path_of(stored.resource, metadata.get("namespace", ""), metadata["name"], "status"),
            body={"metadata": {"resourceVersion": metadata["resourceVersion"]}, "status": status},
            content_type=MERGE_PATCH,
        )


def _conditions(stored: Stored) -> list[Json]:
    status = stored.item.get("status")
    return list_at(status, "conditionStatus", "conditions") or list_at(status, "conditions")


def _ready_condition(stored: Stored) -> dict[str, Json]:
    return next((each for each in _conditions(stored) if text_at(each, "type") == "Ready"), {})
