"""Runs every check on every webhook."""

import asyncio
from collections.abc import Awaitable, Callable, Hashable, Iterable, Sequence
from datetime import UTC, datetime
from typing import Final, TypeVar

from proxy.doctor.checks import lockout
from proxy.doctor.checks.ca_bundle import check_bundle
from proxy.doctor.checks.tls_probe import Contact, Prober, ProbeTarget
from proxy.doctor.dependencies import Backend, Dependencies
from proxy.doctor.findings import AuditFinding, Reason, note, outage
from proxy.doctor.webhook_config import AuditedWebhook, ServiceName
from proxy.kube.pacing import paced
from proxy.values.json import dig, list_at, map_at, text_at

K = TypeVar("K", bound=Hashable)
V = TypeVar("V")

_READS_AT_ONCE: Final = 8
_PROBES_AT_ONCE: Final = 32


async def audit(
    hooks: Sequence[AuditedWebhook], dependencies: Dependencies, prober: Prober | None
) -> list[AuditFinding]:
    """The findings, in the order of the webhooks. Raises KubeError."""
    backends = await _each_once(dependencies.backend, (hook.service for hook in hooks), _READS_AT_ONCE)

    async def own_pod(name: ServiceName) -> lockout.OwnPod:
        selector = map_at(backends[name].service, "spec", "selector")
        labels = await dependencies.namespace_labels(name.namespace)
        return lockout.OwnPod(name.namespace, labels, selector, await dependencies.pod(name.namespace, selector))

    gating = (hook.service for hook in hooks if hook.service and lockout.gates_pods(hook))
    own_pods = await _each_once(own_pod, (name for name in gating if _may_have_pods(backends[name])), _READS_AT_ONCE)
    targets = [target_of(hook, backends) if prober else None for hook in hooks]
    contacts = await _each_once(prober.probe, targets, _PROBES_AT_ONCE) if prober else {}
    system_labels = await dependencies.namespace_labels("kube-system")

    findings: list[AuditFinding] = []
    now = datetime.now(UTC)
    async for hook, target in paced(zip(hooks, targets, strict=True)):
        findings += lockout.virtual_resources(hook)
        if hook.service and (finding := _check_service(hook, backends[hook.service])):
            findings.append(finding)
        if target and (finding := _check_contact(hook, target, *contacts[target])):
            findings.append(finding)
        findings += check_bundle(hook, now)
        if hook.service in own_pods and lockout.gates_pods(hook):
            findings += lockout.own_pods(hook, own_pods[hook.service])
        findings += lockout.kube_system(hook, system_labels)
    return findings


async def _each_once(call: Callable[[K], Awaitable[V]], keys: Iterable[K | None], at_once: int) -> dict[K, V]:
    waiting = iter({key for key in keys if key is not None})
    results: dict[K, V] = {}

    async def work() -> None:
        async for key in paced(waiting):
            results[key] = await call(key)

    try:
        async with asyncio.TaskGroup() as group:
            for _ in range(at_once):
                group.create_task(work())
    except ExceptionGroup as errors:
        raise errors.exceptions[0] from None
    return results


def _may_have_pods(backend: Backend) -> bool:
    return backend.service is None or bool(map_at(backend.service, "spec", "selector"))


def _has_port(hook: AuditedWebhook, backend: Backend) -> bool:
    """The API server dials an ExternalName on the webhook's port, whatever the Service lists."""
    spec = dig(backend.service, "spec")
    return text_at(spec, "type") == "ExternalName" or any(
        dig(each, "port") == hook.port for each in list_at(spec, "ports")
    )


def _check_service(hook: AuditedWebhook, backend: Backend) -> AuditFinding | None:
    if backend.unknown:
        return note(hook, Reason.NOT_CHECKED, f"service {hook.service} not checked: {backend.unknown}")
    if backend.service is None:
        return outage(hook, Reason.SERVICE_NOT_FOUND, f"unable to find service {hook.service}")
    if not _has_port(hook, backend):
        return outage(hook, Reason.SERVICE_NOT_READY, f"service {hook.service} has no port {hook.port}")
    if backend.ready is False:
        return outage(hook, Reason.SERVICE_NOT_READY, f"service {hook.service} has no ready endpoint")
    return None


def target_of(hook: AuditedWebhook, backends: dict[ServiceName, Backend]) -> ProbeTarget | None:
    """None where the Service is already known to be at fault."""
    if hook.service is None:
        return ProbeTarget("/".join(hook.url.split("/")[:3]), "", hook.ca_bundle)  # The path may hold a token.
    backend, name = backends[hook.service], f"{hook.service}.svc"
    if not backend.unknown and _check_service(hook, backend):
        return None
    address = text_at(backend.service, "spec", "clusterIP") if backend.running else ""
    host = text_at(backend.service, "spec", "externalName") or (address if address not in ("", "None") else name)
    return ProbeTarget(f"https://{f'[{host}]' if ':' in host else host}:{hook.port}", name, hook.ca_bundle)


def _check_contact(hook: AuditedWebhook, target: ProbeTarget, contact: Contact, cause: str) -> AuditFinding | None:
    if contact is Contact.NOT_TRIED:
        return note(hook, Reason.NOT_PROBED, f"not probed: {cause}")
    if contact is Contact.FAILED:
        place = f"service {hook.service}" if hook.service else target.origin
        return outage(hook, Reason.CONNECTION_ERROR, f"unable to connect to {place}: {cause}")
    return None
