"""Reading CustomResourceDefinitions."""

from collections.abc import Iterable
from contextlib import suppress
from urllib.parse import quote

from proxy.kube.client import KubeClient
from proxy.kube.errors import KubeError
from proxy.kube.paths import DEFINITIONS
from proxy.values.json import Json


def definition_path(group: str, plural: str) -> str:
    return f"{DEFINITIONS}/{quote(f'{plural}.{group}', safe='')}"


async def readable_definitions(client: KubeClient, resources: Iterable[tuple[str, str]]) -> list[Json]:
    """Those of these groups and plurals that can be read. A resource of an extension server has none."""
    found = []
    for group, plural in resources:
        with suppress(KubeError):
            found.append(await client.request("GET", definition_path(group, plural)))
    return found
