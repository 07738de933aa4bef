"""Kubernetes Events, sent off the request path and at a bounded rate."""

import asyncio
from collections import Counter
from collections.abc import Hashable, Iterable
from time import monotonic
from typing import Final
from urllib.parse import quote

import structlog

from proxy.control.own_objects import timestamp
from proxy.kube.client import KubeClient
from proxy.kube.errors import KubeError
from proxy.kube.installation import DEFAULT_NAME
from proxy.kube.reconciler import describe
from proxy.model.request import Request
from proxy.model.result import Result, Status
from proxy.model.sample import Sample
from proxy.values.json import Json, dig, text_at

log = structlog.get_logger()

WINDOW: Final = 60.0
PER_WINDOW: Final = 300
PER_NAMESPACE: Final = 30
"""Violations in a window, so that one namespace cannot silence the others."""

_LONGEST_MESSAGE: Final = 1024
_PAUSE: Final = 0.05
_OWN_RESERVE: Final = 50


class Events:
    def __init__(self, client: KubeClient, instance: str) -> None:
        self._client = client
        self._instance = instance
        self._queue: asyncio.Queue[Json] = asyncio.Queue(2 * PER_WINDOW + _OWN_RESERVE)
        self._outcomes = dict.fromkeys(("sent", "dropped", "failed"), 0)
        self._window_ends = 0.0
        self._reported: set[Hashable] = set()
        self._by_namespace: Counter[str] = Counter()
        self._complained = False

    def record(self, reference: Json, reason: str, message: str, *, warning: bool = True) -> None:
        """Queues one Event about the object that `reference` names."""
        now = timestamp()
        event = {
            "metadata": {"generateName": f"{DEFAULT_NAME}-", "namespace": reference.get("namespace") or "default"},
            "involvedObject": reference,
            "reason": reason,
            "message": message[:_LONGEST_MESSAGE],
            "type": "Warning" if warning else "Normal",
            "source": {"component": DEFAULT_NAME},
            "reportingComponent": DEFAULT_NAME,
            "reportingInstance": self._instance,
            "firstTimestamp": now,
            "lastTimestamp": now,
            "count": 1,
        }
        try:
            self._queue.put_nowait(event)
        except asyncio.QueueFull:
            self._outcomes["dropped"] += 1

    def record_violations(self, request: Request, results: Iterable[Result]) -> None:
        # An Event about an Event could be a violation in turn, without end.
        if request.dry_run or request.kind == "Event":
            return
        if monotonic() > self._window_ends:
            self._window_ends = monotonic() + WINDOW
            self._reported.clear()
            self._by_namespace.clear()
        namespace = request.shape.namespace
        name = text_at(request.subject, "metadata", "generateName") or request.name
        for result in results:
            if result.outcome.status in (Status.FAIL, Status.ERROR):
                key = result.rule, namespace, request.kind, name[:253]
                spent = len(self._reported) >= PER_WINDOW or self._by_namespace[namespace] >= PER_NAMESPACE
                if spent or key in self._reported:
                    self._outcomes["dropped"] += 1
                else:
                    self._reported.add(key)
                    self._by_namespace[namespace] += 1
                    self._record_violation(request, result)

    def _record_violation(self, request: Request, result: Result) -> None:
        policy, status = result.rule.policy, result.outcome.status
        reason = "PolicyViolation" if status is Status.FAIL else "PolicyError"
        group, version = text_at(request.raw, "kind", "group"), text_at(request.raw, "kind", "version")
        subject = {
            "apiVersion": f"{group}/{version}".removeprefix("/"),
            "kind": request.kind,
            "namespace": request.shape.namespace,
            "name": request.name[:253],
            "uid": text_at(request.subject, "metadata", "uid")[:64],
        }
        verdict = f"{status}{' (blocked)' if result.denies else ''}"
        # A rule's message may quote the object. Readers of Events may not read Secrets, nor other namespaces.
        detail = "" if request.kind == "Secret" or not result.outcome.message else f": {result.outcome.message}"
        rule = f"/{result.rule.name}" if result.rule.name else ""
        self.record(subject, reason, f"policy {policy.name}{rule} {verdict}{detail if subject['namespace'] else ''}")
        if uid := dig(policy.document, "metadata", "uid"):
            owner = {"kind": policy.kind, "namespace": policy.namespace, "name": policy.name, "uid": uid}
            where = "/".join(filter(None, (subject["namespace"], subject["name"])))
            message = f"{request.kind} {where}: {f'[{result.rule.name}] ' if rule else ''}{verdict}"
            self.record(owner | {"apiVersion": policy.document["apiVersion"]}, reason, message)

    async def run(self) -> None:
        while True:
            event = await self._queue.get()
            path = f"/api/v1/namespaces/{quote(event['metadata']['namespace'], safe='')}/events"
            try:
                await self._client.request("POST", path, body=event)
                self._outcomes["sent"] += 1
                self._complained = False
            except KubeError as error:
                self._outcomes["failed"] += 1
                if not self._complained:
                    log.warning("an Event was not recorded", cause=describe(error))
                self._complained = True
            await asyncio.sleep(_PAUSE)

    def samples(self) -> Iterable[Sample]:
        for outcome, count in self._outcomes.items():
            yield Sample("events", "counter", "Kubernetes Events, by what became of them.", count, {"outcome": outcome})
