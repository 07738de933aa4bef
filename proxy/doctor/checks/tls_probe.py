"""A TLS handshake with a webhook, as the API server would make it. No request is sent."""

import asyncio
import os
import ssl
from enum import Enum, auto
from typing import Final, NamedTuple

from proxy.egress.guard import EgressGuard, EgressRefused
from proxy.egress.rules.origins import Trust
from proxy.egress.rules.url import UrlRefused, parse_origin
from proxy.kube.ca_bundle import read_bundle, write_bundle

TIMEOUT: Final = 3.0
_ATTEMPTS: Final = 2
"""One refused connection may be a Pod that has just left its Service."""
_WANTS_CLIENT_CERTIFICATE: Final = ("SSLV3_ALERT_HANDSHAKE_FAILURE", "SSLV3_ALERT_BAD_CERTIFICATE")


class ProbeTarget(NamedTuple):
    origin: str
    server_name: str
    """Empty for the host of the origin."""
    ca_bundle: bytes


class Contact(Enum):
    MADE = auto()
    FAILED = auto()
    NOT_TRIED = auto()


class Prober:
    def __init__(self, guard: EgressGuard, timeout: float = TIMEOUT) -> None:
        self._guard = guard
        self._timeout = timeout

    async def probe(self, target: ProbeTarget) -> tuple[Contact, str]:
        """How it went, and why."""
        # Reading the system's CAs takes tens of milliseconds.
        context = await asyncio.to_thread(trusting, target.ca_bundle)
        for _ in range(_ATTEMPTS):
            contact, cause = await self._attempt(target, context)
            if contact is not Contact.FAILED:
                break
        return contact, cause

    async def _attempt(self, target: ProbeTarget, context: ssl.SSLContext) -> tuple[Contact, str]:
        try:
            origin = parse_origin(target.origin)
            async with asyncio.timeout(self._timeout):
                # Only a cluster administrator can write a webhook, as with a cluster-scoped policy.
                connection = await self._guard.connect(origin, Trust.AUTHOR)
                transport, _ = await asyncio.get_running_loop().create_connection(
                    asyncio.Protocol, sock=connection, ssl=context, server_hostname=target.server_name or origin.host
                )
            transport.close()
        except (UrlRefused, EgressRefused) as error:
            return Contact.NOT_TRIED, str(error)
        except TimeoutError:
            return Contact.FAILED, f"no answer in {self._timeout:g}s"
        except ssl.SSLCertVerificationError as error:
            return Contact.FAILED, f"its certificate is not accepted: {error.verify_message}"
        except ssl.SSLError as error:
            if error.reason in _WANTS_CLIENT_CERTIFICATE:
                return Contact.NOT_TRIED, "it may want the API server's client certificate"
            return Contact.FAILED, f"the TLS handshake failed: {error.reason}"
        except OSError as error:
            cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
            return Contact.FAILED, (cause or "the connection failed").lower()
        except UnicodeError:
            return Contact.NOT_TRIED, "its name cannot be a host name"
        return Contact.MADE, ""


def trusting(bundle: bytes) -> ssl.SSLContext:
    """By Go's rules: any certificate of the bundle ends a chain, and a common name is no host name."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    context.hostname_checks_common_name = False
    if not bundle:
        context.load_default_certs()
    elif authorities := read_bundle(bundle):
        context.load_verify_locations(cadata=write_bundle(authorities).decode())
    return context
