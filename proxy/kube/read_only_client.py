"""The client that lookups are given, with which evaluating a policy cannot change the cluster."""

from proxy.kube.client import MAX_REPLY, KubeClient, Meter, unmetered
from proxy.kube.paths import encode_path
from proxy.model.lookup import ApiCall
from proxy.policy.lookups.confinement import REVIEWS
from proxy.values.json import Json


class ReadOnlyClient:
    """Gets, lists and watches. Its only POST is of an access or token review, which the API server does not store."""

    def __init__(self, client: KubeClient) -> None:
        self._client = client
        self.get_if_changed = client.get_if_changed
        self.list_pages = client.list_pages
        self.watch = client.watch

    async def get(self, path: str) -> Json:
        return await self._client.request("GET", path)

    async def read(self, call: ApiCall, *, limit: int = MAX_REPLY, meter: Meter = unmetered) -> bytes:
        """Raises PermissionError for a write. Confinement refuses those earlier, so only a bug of ours gets here."""
        path = call.path
        if call.method != "GET" and (call.method != "POST" or (path.group, path.resource) not in REVIEWS):
            raise PermissionError(f"a lookup cannot {call.method} {path.resource}")
        return await self._client.read(call.method, encode_path(path), path.query, call.body, limit=limit, meter=meter)
