"""Warns of policies whose lookups the sidecar's account has no right to make."""

import asyncio
from typing import TYPE_CHECKING, Final

import structlog

from proxy.documents.fields import Fault, FieldPath, Problem
from proxy.kube.access_review import Right, Rights, right_for
from proxy.kube.errors import KubeError
from proxy.model.rule import Policy
from proxy.sources.store import PolicyStore

if TYPE_CHECKING:
    from proxy.kube.client import KubeClient

log = structlog.get_logger()

_RETRY_AFTER: Final = 5.0


class RightsReport:
    """Logs each lookup that a sidecar's Role does not cover, when its policy is loaded."""

    def __init__(self, client: "KubeClient | None", store: PolicyStore, namespace: str) -> None:
        self._rights = Rights(client) if client else None
        self._store = store
        self._namespace = namespace
        self._changed = asyncio.Event()
        self._changed.set()
        store.subscribe(self._changed.set)

    async def run(self) -> None:
        checked: set[Policy] = set()
        while True:
            await self._changed.wait()
            self._changed.clear()
            policies = list(self._store.bundle.policies)
            checked.intersection_update(policies)
            answers: dict[Right, bool] = {}
            try:
                for policy in policies:
                    if policy not in checked:
                        await self._report(policy, answers)
                        checked.add(policy)
            except KubeError as error:
                log.warning("cannot check the rights that policies need", cause=str(error))
                await asyncio.sleep(_RETRY_AFTER)
                self._changed.set()

    async def _report(self, policy: Policy, answers: dict[Right, bool]) -> None:
        needs: dict[Right, FieldPath] = {}
        for read in dict.fromkeys(read for rule in policy.rules for read in rule.facts.reads):
            if right := right_for(read, self._namespace):
                needs.setdefault(right, read.place)
        for right, place in needs.items():
            if not right.namespace:
                lack = "a sidecar does not"
            elif self._rights is None:
                lack = "with no cluster, the sidecar cannot"
            else:
                if right not in answers:
                    answers[right] = await self._rights.allows(*right)
                if answers[right]:
                    continue
                lack = "the sidecar's account may not"
            problem = Problem(Fault.NEEDS_SETTING, place, f"{lack} {right}")
            log.warning("policy needs more rights", policy=policy.key, problem=str(problem))
