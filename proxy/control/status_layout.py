"""Where each thing that `serve` knows stands in a policy's status, in the words that Kyverno's users wait for."""

from collections.abc import Mapping
from typing import Final, NamedTuple

from proxy.control.policy_conditions import StatusCondition, with_conditions
from proxy.kube.access_review import Right
from proxy.model.rule import Policy
from proxy.policy.kind_registry import CEL_GROUP, PolicyKind
from proxy.sources.cluster.policy_object import LONGEST_MESSAGE
from proxy.sources.cluster.stored_status import DETAILS
from proxy.values.json import Json, map_at

READY: Final = "Ready"
SUCCEEDED: Final = "Succeeded"
_WEBHOOK: Final = "WebhookConfigured"
_RIGHTS: Final = "RBACPermissionsGranted"
OWN_TYPES: Final = (READY, _WEBHOOK, _RIGHTS)


class PolicyStatus(NamedTuple):
    kind: PolicyKind
    generation: Json
    ready: StatusCondition
    missing_rights: tuple[Right, ...]
    policy: Policy | None
    """The version in force. None for an exception, a GlobalContextEntry or a policy that does not run."""

    def written_over(self, status: Json, details: Mapping[str, Json]) -> Json:
        """`status` with our part of it replaced."""
        result = {key: part for key, part in status.items() if key not in DETAILS} | dict(details)
        lacking = [self._rights()] if self.missing_rights else []
        if self.kind.group != CEL_GROUP:
            result = self._with(result, [self.ready, *lacking])
            return result | ({"ready": self.ready.status == "True"} if "ready" in status else {})
        conditions = [self.ready] if self.kind.is_exception else [*self._webhook(), self._rights()]
        worst = next((each for each in conditions if each.status != "True"), self.ready)
        summary = {"ready": worst.status == "True", "message": worst.message[:LONGEST_MESSAGE]}
        nested = self._with(map_at(status, "conditionStatus"), conditions) | summary
        # `kubectl wait` reads only the outer list. Kyverno's CRDs have no such field, and drop it.
        return self._with(result, [self.ready]) | {"conditionStatus": nested}

    def _with(self, holder: Json, conditions: list[StatusCondition]) -> dict[str, Json]:
        wanted = [each.for_generation(self.generation) for each in conditions]
        return with_conditions(dict(holder), OWN_TYPES, wanted, first=True)

    def _webhook(self) -> list[StatusCondition]:
        if self.ready.status != "True":
            return [self.ready._replace(type=_WEBHOOK)]
        if self.policy and not self.policy.admission:
            return []
        return [StatusCondition(_WEBHOOK, "True", SUCCEEDED, "Webhook configured.")]

    def _rights(self) -> StatusCondition:
        if self.missing_rights:
            lacking = ", nor ".join(map(str, self.missing_rights))
            return StatusCondition(
                _RIGHTS, "False", "Failed", f"For its lookups, the webhook's account may not {lacking}."
            )
        return StatusCondition(_RIGHTS, "True", SUCCEEDED, "Policy is ready for reporting.")
