"""Kubernetes Events, sent off the request path and at a bounded rate."""

import asyncio
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Mapping
from functools import partial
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
from proxy.model.rule import Policy, PolicyException
from proxy.model.sample import Sample
from proxy.policy.kind_registry import CEL_GROUP
from proxy.values.json import EMPTY, Json, dig, text_at

log = structlog.get_logger()

WINDOW: Final = 60.0
PER_WINDOW: Final = 300
PER_NAMESPACE: Final = 30
"""Violations in a window, so that one namespace cannot silence the others."""

_LONGEST_MESSAGE: Final = 1024
_PAUSE: Final = 0.05
_OWN_RESERVE: Final = 50

ADMISSION: Final = "kyverno-admission"
"""The component that users' alerts and tests select Events about policies by. Kyverno's others are `kyverno-scan`,
`kyverno-generate`, `kyverno-mutate` and `kyverno-cleanup`."""


class _EventWindow:
    """Admits each key once in a window, up to the bounds."""

    def __init__(self) -> None:
        self._ends = 0.0
        self._reported: set[Hashable] = set()
        self._by_namespace: Counter[str] = Counter()

    def admits(self, namespace: str, key: Hashable) -> bool:
        if monotonic() > self._ends:
            self._ends = monotonic() + WINDOW
            self._reported.clear()
            self._by_namespace.clear()
        if len(self._reported) >= PER_WINDOW or self._by_namespace[namespace] >= PER_NAMESPACE or key in self._reported:
            return False
        self._reported.add(key)
        self._by_namespace[namespace] += 1
        return True


class Events:
    """`component` reports the results of rules. `exceptions` gives those in force."""

    def __init__(
        self,
        client: KubeClient,
        instance: str,
        component: str = ADMISSION,
        exceptions: Callable[[], Iterable[PolicyException]] = tuple,
    ) -> None:
        self.outcomes = dict.fromkeys(("sent", "dropped", "failed"), 0)
        self._client = client
        self._instance = instance
        self._component = component
        self._exceptions = exceptions
        self._queue: asyncio.Queue[Json] = asyncio.Queue(4 * PER_WINDOW + _OWN_RESERVE)
        self._violations = _EventWindow()
        self._skips = _EventWindow()
        """A window of their own, so that excused requests cannot silence violations."""
        self._complained = False

    def record(
        self,
        reference: Json,
        reason: str,
        message: str,
        *,
        warning: bool = True,
        action: str = "",
        related: Json = None,
        component: str = "",
        metadata: Mapping[str, Json] = EMPTY,
    ) -> None:
        """Queues one Event about the object that `reference` names."""
        now, namespace = timestamp(), reference.get("namespace") or "default"
        event = {
            "metadata": {"generateName": f"{DEFAULT_NAME}-", "namespace": namespace, **metadata},
            "involvedObject": reference,
            "related": related,
            "reason": reason,
            "action": action,
            "message": message[:_LONGEST_MESSAGE],
            "type": "Warning" if warning else "Normal",
            "source": {"component": DEFAULT_NAME},
            "reportingComponent": component or DEFAULT_NAME,
            "reportingInstance": self._instance,
            "firstTimestamp": now,
            "lastTimestamp": now,
            "count": 1,
        }
        try:
            self._queue.put_nowait(event)
        except asyncio.QueueFull:
            self.outcomes["dropped"] += 1

    def record_violations(self, request: Request, results: Iterable[Result]) -> None:
        """Failures and errors, and the rules that an exception excused."""
        # An Event about an Event could be a violation in turn, without end.
        if request.dry_run or request.kind == "Event":
            return
        namespace = request.shape.namespace
        name = text_at(request.subject, "metadata", "generateName") or request.name
        for result in results:
            is_violation = result.outcome.status in (Status.FAIL, Status.ERROR)
            if is_violation or result.outcome.exceptions:
                window = self._violations if is_violation else self._skips
                if not window.admits(namespace, (result.rule, namespace, request.kind, name[:253])):
                    self.outcomes["dropped"] += 1
                elif is_violation:
                    self._record_violation(_subject_of(request), result)
                else:
                    self._record_skip(_subject_of(request), result)

    def _record_violation(self, subject: Json, result: Result) -> None:
        policy, status = result.rule.policy, result.outcome.status
        reason = "PolicyViolation" if status is Status.FAIL else "PolicyError"
        blocked = result.denies and self._component == ADMISSION
        record = partial(
            self.record, action="Resource Blocked" if blocked else "Resource Passed", component=self._component
        )
        verdict = f"{status}{' (blocked)' if blocked else ''}"
        # A rule's message may quote the object. Readers of Events may not read Secrets, nor other namespaces.
        is_shown = subject["namespace"] and subject["kind"] != "Secret" and result.outcome.message
        detail = f": {result.outcome.message}" if is_shown else ""
        rule = f"/{result.rule.name}" if result.rule.name else ""
        record(subject, reason, f"policy {policy.name}{rule} {verdict}{detail}")
        if owner := reference_to(policy):
            where = "/".join(filter(None, (subject["namespace"], subject["name"])))
            message = f"{subject['kind']} {where}: {f'[{result.rule.name}] ' if rule else ''}{verdict}"
            record(owner, reason, message, related=subject)

    def _record_skip(self, subject: Json, result: Result) -> None:
        policy, keys = result.rule.policy, result.outcome.exceptions
        record = partial(
            self.record, warning=False, action="Resource Passed", related=subject, component=self._component
        )
        skipped = f"resource {'/'.join(filter(None, map(subject.get, ('kind', 'namespace', 'name'))))} was skipped from"
        if owner := reference_to(policy):
            rule = f"rule {result.rule.name}" if result.rule.name else "the policy"
            record(owner, "PolicySkipped", f"{skipped} {rule} due to policy exceptions {', '.join(keys)}")
        for exception in self._exceptions():
            if exception.key in keys and exception.covers(result.rule) and (excuse := reference_to(exception)):
                rule = "/".join(filter(None, (policy.key, result.rule.name)))
                record(excuse, "PolicySkipped", f"{skipped} policy rule {rule}")

    async def run(self) -> None:
        while True:
            event = await self._queue.get()
            path = f"/api/v1/namespaces/{quote(event['metadata']['namespace'], safe='')}/events"
            try:
                await self._client.request("POST", path, body=event)
                self.outcomes["sent"] += 1
                self._complained = False
            except KubeError as error:
                self.outcomes["failed"] += 1
                if not self._complained:
                    log.warning("an Event was not recorded", cause=describe(error))
                self._complained = True
            await asyncio.sleep(_PAUSE)

    def samples(self) -> Iterable[Sample]:
        for outcome, count in self.outcomes.items():
            yield Sample("events", "counter", "Kubernetes Events, by what became of them.", count, {"outcome": outcome})


def reference_to(stored: Policy | PolicyException) -> Json:
    """None for one from a file. A CEL kind goes by the version that Kyverno's Events give it."""
    uid, version = dig(stored.document, "metadata", "uid"), stored.document["apiVersion"]
    version = f"{version}beta1" if version == f"{CEL_GROUP}/v1" else version
    named = {"kind": stored.document["kind"], "namespace": stored.namespace, "name": stored.name}
    return {"apiVersion": version, **named, "uid": uid} if uid else None


def _subject_of(request: Request) -> Json:
    group, version = text_at(request.raw, "kind", "group"), text_at(request.raw, "kind", "version")
    return {
        "apiVersion": f"{group}/{version}".removeprefix("/"),
        "kind": request.kind,
        "namespace": request.shape.namespace,
        "name": request.name[:253],
        "uid": text_at(request.subject, "metadata", "uid")[:64],
    }
