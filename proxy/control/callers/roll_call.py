"""Finding out whether a replica of release 0.1.0 still serves. It would answer 404 to a path with a token.

Such a replica announces itself nowhere, but it shows in two ways. It answers 404 at the address that the API server
calls, even when it is cut off from the API server. And it takes a Lease that has no holder, even out of our reach.
"""

import asyncio
from contextlib import closing
from typing import Final
from urllib.parse import urlsplit

import structlog

from proxy.control.callers.gate import Gate
from proxy.control.leader_election import LeaderElection
from proxy.control.webhooks.state import WebhookState
from proxy.control.webhooks.tokens import sign
from proxy.doctor.audit import target_of
from proxy.doctor.checks.tls_probe import TIMEOUT, ProbeTarget, trusting
from proxy.doctor.dependencies import Dependencies
from proxy.doctor.webhook_config import read_hooks
from proxy.documents.fields import Field
from proxy.kube.client import KubeClient
from proxy.kube.reconciler import LONGEST_RETRY, Reconciler

log = structlog.get_logger()

_CONNECTIONS: Final = 16
"""Of one round. A balancer gives each to another replica."""
_INTERVAL: Final = 0.5


class RollCall:
    """Only the leader takes the roll call."""

    def __init__(
        self,
        client: KubeClient,
        registration: WebhookState,
        gate: Gate,
        leader: LeaderElection,
        webhook_url: str,
        shutdown_delay: float,
    ) -> None:
        self._shutdown_delay = shutdown_delay
        """How long a replica that is stopping still answers. It shows in neither way meanwhile."""
        self.reconciler = Reconciler("roll_call", self._call, rest=0.2)
        self._client = client
        self._registration = registration
        self._gate = gate
        self._leader = leader
        self._path = f"{urlsplit(webhook_url).path}{sign('', 0)}/validate"
        self._reported = False

    def all_know_tokens(self) -> bool:
        return self._leader.offered_for >= max(self._leader.duration, LONGEST_RETRY) + self._shutdown_delay

    async def _call(self) -> float | None:
        if not self._gate.registered_plain:
            self._leader.offer(False)
            return None
        target = await self._target()
        found = target is not None and await _answers_404(target, self._path)
        if found and not self._reported:
            log.warning("reviews need no token while a replica of an earlier release serves")
        self._reported = found
        self._leader.offer(not found)
        return _INTERVAL

    async def _target(self) -> ProbeTarget | None:
        stored = (each.value for each in self._registration.configurations.values() if each.value)
        hook = next((hook for document in stored for hook in read_hooks(Field(document))), None)
        if hook is None:
            return None
        backends = {hook.service: await Dependencies((), self._client).backend(hook.service)} if hook.service else {}
        return target_of(hook, backends)


async def _answers_404(target: ProbeTarget, path: str) -> bool:
    """False too where it cannot be reached, as behind a NetworkPolicy or with `--client-ca`."""
    context = await asyncio.to_thread(trusting, target.ca_bundle)
    origin = urlsplit(target.origin)
    name = target.server_name or origin.hostname
    request = f"GET {path} HTTP/1.1\r\nHost: {origin.netloc}\r\nConnection: close\r\n\r\n".encode()
    for _ in range(_CONNECTIONS):
        try:
            async with asyncio.timeout(TIMEOUT):
                reader, writer = await asyncio.open_connection(
                    origin.hostname, origin.port or 443, ssl=context, server_hostname=name
                )
                with closing(writer):
                    writer.write(request)
                    if (await reader.readline()).startswith(b"HTTP/1.1 404 "):
                        return True
        except TimeoutError:
            break
        except OSError:
            continue
    return False
