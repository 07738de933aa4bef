"""The emergency switch: a key in a ConfigMap that keeps our webhooks out of the cluster."""

from typing import Final

from proxy.control.own_objects import MERGE_PATCH, blank, fetch, save, timestamp
from proxy.kube.client import KubeClient
from proxy.kube.installation import Installation
from proxy.values.json import Json, map_at

_KEY: Final = "unregistered"


def is_thrown(config_map: Json) -> bool:
    return _KEY in map_at(config_map, "data")


async def set_switch(client: KubeClient, installation: Installation, *, thrown: bool) -> bool:
    """Whether that changed it."""
    place = installation.switch
    stored = await fetch(client, place)
    if is_thrown(stored) == thrown:
        return False
    change = {"data": {_KEY: timestamp() if thrown else None}}
    if stored is None:
        await save(client, place, blank(place) | change)
    else:
        await client.request("PATCH", place.path, body=change, content_type=MERGE_PATCH)
    return True
