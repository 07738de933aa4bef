"""A Pod reaches the API server through a Service. The address behind that Service is out of bounds too."""

import asyncio
from typing import TYPE_CHECKING, Final

from proxy.egress.guard import EgressGuard
from proxy.kube.errors import KubeError
from proxy.settings.types import parse_address
from proxy.values.json import list_at, text_at

if TYPE_CHECKING:
    from proxy.kube.client import KubeClient

_ASK_EVERY: Final = 600.0
_RETRY_AFTER: Final = 10.0


async def forbid_advertised_addresses(client: "KubeClient", guard: EgressGuard) -> None:
    """Runs forever. Each replica of the API server tells only its own address."""
    while True:
        try:
            versions = await client.request("GET", "/api")
            for entry in list_at(versions, "serverAddressByClientCIDRs"):
                guard.forbid(*parse_address(text_at(entry, "serverAddress")))
        except KubeError:
            await asyncio.sleep(_RETRY_AFTER)
            continue
        except ValueError:
            pass  # Something in between rewrote the answer, and there is no address to learn.
        await asyncio.sleep(_ASK_EVERY)
