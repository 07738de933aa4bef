"""Single requests to registries, realms and logs. Each passes the guard, with the trust that its origin has earned."""

import asyncio
from collections import Counter
from collections.abc import Sequence
from ipaddress import ip_address
from typing import Final, NamedTuple
from urllib.parse import urljoin
from weakref import WeakValueDictionary

from proxy.egress.client import CallFailed, GuardedClient, Response
from proxy.egress.guard import EgressGuard, EgressRefused
from proxy.egress.rules.forbidden_addresses import is_public
from proxy.egress.rules.origins import Trust
from proxy.egress.rules.url import Origin, Url, parse_origin, parse_url
from proxy.kube.retry import Retries, parse_retry_after
from proxy.lookups.registry.memory import LONGEST_FETCH, Fetch, RegistryMemory
from proxy.model.images import Repository
from proxy.signatures.reading import Rejected

_REDIRECTS: Final = (301, 302, 303, 307, 308)
_MOST_REDIRECTS: Final = 3
_LONGEST_PAUSE: Final = 60.0
_CALLS_A_NAMESPACE: Final = 192
"""More than one origin may have, and less than all together."""


class Outage(CallFailed):
    """The server answered, and said that it cannot serve now."""


class Hop(NamedTuple):
    origin: Origin
    trust: Trust
    verifies_tls: bool = True


class Hops:
    def __init__(self, guard: EgressGuard, memory: RegistryMemory) -> None:
        self._guard = guard
        self._memory = memory
        self._clients = {trust: GuardedClient(guard, trust) for trust in Trust}
        self._shares: WeakValueDictionary[str, asyncio.Semaphore] = WeakValueDictionary()
        self.calls: Counter[str] = Counter()
        """The number of requests for each tenant."""

    def ways_to(self, repository: Repository) -> list[Hop]:
        """In the order to try them. Plain HTTP and unverified TLS need the operator's word."""
        trust = Trust.ANYONE if repository.tenant else Trust.AUTHOR if repository.written else Trust.PUBLIC
        secure, plain = (parse_origin(f"{scheme}://{repository.registry}") for scheme in ("https", "http"))
        is_listed = self._guard.permits(secure, Trust.ANYONE)
        over_tls = Hop(secure, trust, verifies_tls=not (repository.insecure and is_listed))
        # Port 80 of a host may be listed for a service, which says nothing about its registry on port 443.
        names_port = plain.port == secure.port
        if not (self._guard.permits(plain, Trust.ANYONE) and (names_port or repository.insecure)):
            return [over_tls]
        return [over_tls, Hop(plain, trust)] if is_listed else [Hop(plain, trust)]

    def onward(self, start: Hop, origin: Origin) -> Hop:
        """A server names this one, so it must be the server's own, a listed or a public one."""
        return start if origin == start.origin else Hop(origin, Trust.PUBLIC)

    async def follow(
        self, start: Hop, method: str, target: str, fetch: Fetch, headers: Sequence[tuple[str, str]], max_size: int
    ) -> tuple[Response, Hop]:
        """The last reply, and who gave it."""
        hop = start
        for _ in range(_MOST_REDIRECTS + 1):
            response = await self.send(hop, method, target, fetch, headers, max_size)
            if response.status not in _REDIRECTS:
                return response, hop
            url = linked_url(Url(hop.origin, target), response.headers.get("location", ""))
            if url.origin != hop.origin:
                headers = [(name, value) for name, value in headers if name != "Authorization"]
            hop, target = self.onward(start, url.origin), url.target
        raise Rejected(f"the registry redirects more than {_MOST_REDIRECTS} times")

    async def send(
        self,
        hop: Hop,
        method: str,
        target: str,
        fetch: Fetch,
        headers: Sequence[tuple[str, str]],
        max_size: int,
        body: bytes | None = None,
    ) -> Response:
        """Raises Outage for a status that says so, once `Retry-After` leaves no time for another try."""
        pause_key = "pause", hop, tuple(value for name, value in headers if name == "Authorization")
        if self._memory.cache.get(pause_key, fetch.tenant):
            raise Outage("the server has asked us to wait (Retry-After)")
        retries = Retries(LONGEST_FETCH)
        while True:
            async with self._shares.setdefault(fetch.lease.namespace, asyncio.Semaphore(_CALLS_A_NAMESPACE)):
                self._guard.check(hop.origin, hop.trust)
                self.calls[fetch.tenant] += 1
                response = await self._clients[hop.trust].request(
                    method,
                    Url(hop.origin, target),
                    headers=headers,
                    body=body,
                    ca_bundle="",
                    verifies_tls=hop.verifies_tls,
                    max_size=max_size,
                    timeout=retries.time_left,
                    repeatable=True,
                    meter=fetch.lease.buffer,
                )
            if response.status == 501 or (response.status < 500 and response.status not in (408, 429)):
                if not self._was_public(hop, response):
                    fetch.mark_private()
                return response
            seconds = parse_retry_after(response.headers.get("retry-after", ""))
            if not await retries.wait(seconds):
                pause = self._memory.begin(fetch.lease.namespace, fetch.tenant)
                pause.keep_for(min(seconds or 0, _LONGEST_PAUSE))
                self._memory.put(pause_key, True, pause)
                raise Outage(f"HTTP {response.status}")

    def _was_public(self, hop: Hop, response: Response) -> bool:
        if hop.trust is Trust.PUBLIC and not self._guard.permits(hop.origin, Trust.ANYONE):
            return True  # The guard has dialled nothing else.
        return bool(response.peer) and is_public(ip_address(response.peer))

    async def close(self) -> None:
        for client in self._clients.values():
            await client.close()


def linked_url(base: Url, link: str) -> Url:
    try:
        if link:
            return parse_url(urljoin(str(base), link))
    except ValueError:
        pass
    raise EgressRefused("the registry names a URL that is malformed, or is not http or https")
