"""A point in the cluster's history."""

import re
from time import time
from typing import NamedTuple

from proxy.kube.client import KubeClient
from proxy.reconcile.objects import created_at, revision_of
from proxy.values.json import Json


class ClusterMoment(NamedTuple):
    second: int
    revision: int

    def __str__(self) -> str:
        return f"{self.second}-{self.revision}"

    def has_seen(self, item: Json) -> bool:
        """Whether the object has not been written since. Only the API server sets the two fields that show it."""
        return 0 < revision_of(item) <= self.revision and created_at(item) <= self.second


def parse_moment(text: str) -> ClusterMoment:
    found = re.fullmatch(r"([0-9]{10})-([0-9]{1,20})", text)
    if not found or int(found[1]) > time() + 300:
        raise ValueError(f'"{text}" is not a moment that reconcile --dry-run has printed')
    return ClusterMoment(int(found[1]), int(found[2]))


async def present_moment(client: KubeClient) -> ClusterMoment:
    return ClusterMoment(
        int(time()), revision_of(await client.request("GET", "/api/v1/namespaces", query={"limit": "1"}))
    )
