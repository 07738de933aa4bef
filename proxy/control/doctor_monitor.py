"""The audit that the leader runs all the time, and how it is published."""

import asyncio
import copy
from collections import Counter, defaultdict
from collections.abc import Iterable
from time import monotonic
from typing import Final

import structlog

from proxy.control.events import Events
from proxy.doctor.audit import audit
from proxy.doctor.checks.tls_probe import Prober
from proxy.doctor.dependencies import Dependencies
from proxy.doctor.findings import AuditFinding, Reason, Severity
from proxy.doctor.webhook_config import CONFIGURATION_PATHS, AuditedWebhook, Configuration, read_hooks
from proxy.documents.fields import Field, FieldError
from proxy.egress.guard import EgressGuard
from proxy.kube.client import KubeClient
from proxy.kube.informer import Informer
from proxy.kube.installation import REGISTRATION_API
from proxy.kube.pacing import paced
from proxy.kube.reconciler import Reconciler
from proxy.model.sample import Sample

log = structlog.get_logger()

INTERVAL: Final = 15.0
INTERVAL_IN_OUTAGE: Final = 3.0
REMIND_AFTER: Final = 1800.0
"""The API server forgets an Event after an hour."""

# These clear with no change to a configuration, and so with nothing to wake us.
_OUTAGES: Final = (Reason.SERVICE_NOT_FOUND, Reason.SERVICE_NOT_READY, Reason.CONNECTION_ERROR)


class Monitor:
    """Without a guard it makes no probes, and without `events` it records none."""

    def __init__(self, client: KubeClient, guard: EgressGuard | None, events: Events | None) -> None:
        self._client = client
        # The copy shares the rules but not the counts, which are to tell what policies tried.
        self._prober = Prober(copy.copy(guard)) if guard else None
        self._events = events
        self._chore = Reconciler("doctor", self._examine, rest=1)
        self._mirrors: list[Informer] = []
        self._findings: list[AuditFinding] = []
        self._announced: dict[tuple[Configuration, Reason], float] = {}

    async def run(self) -> None:
        self._mirrors = [Informer(self._client, path, on_change=self._chore.wake) for path in CONFIGURATION_PATHS]
        try:
            async with asyncio.TaskGroup() as group:
                for informer in self._mirrors:
                    group.create_task(informer.run())
                for informer in self._mirrors:
                    await informer.settled.wait()
                await self._chore.run()
        finally:
            # The next leader speaks for the cluster.
            self._mirrors, self._findings, self._announced = [], [], {}

    def samples(self) -> Iterable[Sample]:
        yield self._chore.sample()
        counts = Counter((finding.severity, finding.reason) for finding in self._findings)
        degraded = any(severity is Severity.DEGRADED for severity, _ in counts)
        yield Sample("degraded", "gauge", "1 on the leader while anyone's webhook endangers the cluster.", degraded)
        for reason in Reason:
            for severity in Severity:
                if count := counts[severity, reason]:
                    labels = {"severity": severity.value, "reason": reason.value}
                    yield Sample("doctor_findings", "gauge", "Findings of the leader's last audit.", count, labels)

    async def _examine(self) -> float:
        """What cannot be seen has not cleared, so the last findings stand through any failure."""
        for informer in self._mirrors:
            if informer.error:
                raise informer.error
            if not informer.synced:
                return INTERVAL_IN_OUTAGE
        hooks: list[AuditedWebhook] = []
        async for document in paced([item for informer in self._mirrors for item in informer.items.values()]):
            try:
                hooks += read_hooks(Field(document))
            except FieldError as error:
                log.warning("webhooks not audited", configuration=document["metadata"]["name"], cause=str(error))
        self._findings = await audit(hooks, Dependencies((), self._client), self._prober)
        self._announce()
        return INTERVAL_IN_OUTAGE if any(reason in _OUTAGES for _, reason in self._announced) else INTERVAL

    def _announce(self) -> None:
        faults = defaultdict(list)
        for finding in self._findings:
            if finding.severity is Severity.DEGRADED:
                faults[finding.hook.configuration, finding.reason].append(finding.message)
        for configuration, reason in self._announced.keys() - faults.keys():
            del self._announced[configuration, reason]
            log.info("webhook recovered", configuration=str(configuration), reason=reason.value)
            self._record(configuration, "Recovered", f"{reason} has cleared", warning=False)
        for (configuration, reason), messages in faults.items():
            if monotonic() > self._announced.get((configuration, reason), float("-inf")) + REMIND_AFTER:
                self._announced[configuration, reason] = monotonic()
                text = "; ".join(messages)
                log.warning("webhook degraded", configuration=str(configuration), reason=reason.value, message=text)
                self._record(configuration, "Degraded", f"{reason}: {text}", warning=True)

    def _record(self, configuration: Configuration, reason: str, message: str, *, warning: bool) -> None:
        if self._events:
            reference = {"apiVersion": REGISTRATION_API, **configuration._asdict()}
            self._events.record(reference, reason, message, warning=warning)
