"""Conditions in the status of policy objects, which several processes write.

Each writer owns some types of condition and keeps the others as it finds them. A write names the version that it was
made from, so of two at once one is refused and tried again.
"""

from collections.abc import Callable, Container, Mapping, Sequence
from typing import Final, NamedTuple

from proxy.control.own_objects import timestamp
from proxy.kube.client import KubeClient
from proxy.kube.errors import ApiError
from proxy.kube.reconciler import Reconciler
from proxy.policy.kind_registry import CEL_GROUP
from proxy.sources.cluster.choice import StoredPolicy
from proxy.sources.cluster.policy_object import LONGEST_MESSAGE
from proxy.sources.cluster.source import ClusterPolicies
from proxy.sources.cluster.stored_status import summarize_condition
from proxy.sources.cluster.watch import path_of
from proxy.values.json import Json, dig, list_at, map_at, text_at

_LOOK_AGAIN: Final = 2.0


class StatusCondition(NamedTuple):
    type: str
    status: str
    reason: str
    message: str

    def for_generation(self, generation: Json) -> dict[str, Json]:
        return self._asdict() | {"message": self.message[:LONGEST_MESSAGE], "observedGeneration": generation}


def with_conditions(holder: Json, owned: Container[str], wanted: Sequence[Json], *, first: bool) -> dict[str, Json]:
    """`holder` with `wanted` in the place of its conditions of the `owned` types, before or after the others."""
    present = list_at(holder, "conditions")
    since = {(text_at(each, "type"), text_at(each, "status")): dig(each, "lastTransitionTime") for each in present}
    ours = [each | {"lastTransitionTime": since.get((each["type"], each["status"])) or timestamp()} for each in wanted]
    others = [each for each in present if text_at(each, "type") not in owned]
    return {**map_at(holder), "conditions": ours + others if first else others + ours}


async def edit_status(client: KubeClient, stored: StoredPolicy, edit: Callable[[Json], Json]) -> Json:
    """Stores `edit(status)`, and returns the object as it then is. None if it has changed or gone meanwhile."""
    item = stored.item
    path = path_of(stored.resource, item.namespace, item.name)
    status: Json = {}
    version = str(item.version.revision)
    try:
        if item.status.details:
            live = await client.request("GET", path)
            if (dig(live, "metadata", "uid"), dig(live, "metadata", "generation")) != (item.uid, item.generation):
                return None
            status, version = map_at(live, "status"), live["metadata"]["resourceVersion"]
            if edit(status) == status:
                return live
        patch = [
            {"op": "replace", "path": "/metadata/resourceVersion", "value": version},
            {"op": "add", "path": "/status", "value": edit(status)},
        ]
        return await client.request("PATCH", f"{path}/status", body=patch, content_type="application/json-patch+json")
    except ApiError as error:
        if error.status not in (404, 409):
            raise
        return None


class Trouble(NamedTuple):
    reason: str
    """One word in upper camel case, such as `Forbidden`."""
    message: str
    """It must hold no fetched data, since whoever may read the policy reads this."""


class TroubleCondition:
    """One type of condition, which is False on each policy that its process has trouble with and absent on the rest.

    Users' health checks count the conditions of a healthy policy, so there is no True. Run `reconciler.run` on the
    process's leader. The account needs `get` on the policies and `patch` on their `status`.
    """

    def __init__(self, client: KubeClient, policies: ClusterPolicies, condition_type: str) -> None:
        self.reconciler = Reconciler(f"{condition_type} condition", self._write_all, rest=0.1)
        self._client = client
        self._policies = policies
        self._type = condition_type
        self._troubles: Mapping[str, Trouble] | None = None

    def report(self, troubles: Mapping[str, Trouble]) -> None:
        """All present troubles, by the uid of their policy. Before the first report, what is stored stays."""
        self._troubles = dict(troubles)
        self.reconciler.wake()

    async def write(self) -> None:
        """Brings each policy in line with the last report. One failure does not stop the rest. Raises KubeError."""
        failure = None
        for stored in list(self._policies.stored.values()):
            if self._troubles is not None and "status" in stored.resource.subresources:
                try:
                    await self._write(stored, self._troubles.get(stored.item.uid))
                except ApiError as error:
                    failure = error
        if failure:
            raise failure

    async def _write_all(self) -> float:
        await self.write()
        return _LOOK_AGAIN

    async def _write(self, stored: StoredPolicy, trouble: Trouble | None) -> None:
        wanted = (
            [StatusCondition(self._type, "False", *trouble).for_generation(stored.item.generation)] if trouble else []
        )

        def edit(status: Json) -> Json:
            is_nested = stored.kind.group == CEL_GROUP
            holder = map_at(status, "conditionStatus") if is_nested else status
            changed = with_conditions(holder, (self._type,), wanted, first=False)
            return {**status, "conditionStatus": changed} if is_nested else changed

        if stored.item.status.only(self._type) != tuple(map(summarize_condition, wanted)):
            await edit_status(self._client, stored, edit)
