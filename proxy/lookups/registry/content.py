"""Tags, manifests and blobs. All that is read is checked against its digest."""

import re
from typing import Final

from proxy.egress.client import Response
from proxy.lookups.registry.client import RegistryClient
from proxy.lookups.registry.memory import Fetch, RegistryMemory
from proxy.lookups.registry.worker import RegistryWorker
from proxy.model.images import ImageMetadata, Repository
from proxy.signatures import oci
from proxy.signatures.reading import Rejected, json_object, reading
from proxy.values.json import Json
from proxy.values.json_weight import weigh_json

LARGEST_MANIFEST: Final = 4 << 20
LARGEST_BLOB: Final = 10_000_000

_ACCEPT: Final = ",".join(oci.MANIFEST_TYPES)
_NEXT_PAGE: Final = re.compile(r'<[^>?]*(\?[!-;=?-~]*)>[^,<]*\brel="?next\b')
_MOST_PAGES: Final = 10
_DEEPEST_INDEX: Final = 3


class RegistryContent:
    def __init__(self, client: RegistryClient, memory: RegistryMemory, worker: RegistryWorker) -> None:
        self._worker = worker
        self._client = client
        self._memory = memory

    async def digest_of_tag(self, repository: Repository, tag: str, fetch: Fetch, last: str = "") -> str:
        """A HEAD does not count as a pull, but only a GET can be hashed. So a HEAD can only confirm the `last`."""
        if last:
            response = await self._client.request(repository, "HEAD", f"manifests/{tag}", fetch, _ACCEPT, 0)
            if response.status == 200 and response.headers.get("docker-content-digest") == last:
                return last
        content = await self._tagged(repository, tag, fetch)
        if content is None:
            raise Rejected("the registry has no such tag")
        await self._parsed(content, fetch)
        digest, own = oci.digest_of(content), self._memory.begin(fetch.lease.namespace, fetch.tenant)
        own.taint = fetch.taint
        own.lease.keep(len(content))
        self._memory.put(("manifests", repository, digest), content, own)
        return digest

    async def tagged_manifest(self, repository: Repository, tag: str, fetch: Fetch) -> oci.OciManifest | None:
        content = await self._tagged(repository, tag, fetch)
        return None if content is None else await self._parsed(content, fetch)

    async def manifest(self, repository: Repository, digest: str, fetch: Fetch) -> oci.OciManifest:
        return await self._parsed(await self._by_digest("manifests", repository, digest, fetch), fetch)

    async def blob(self, repository: Repository, descriptor: oci.Descriptor, fetch: Fetch) -> bytes:
        if descriptor.size > LARGEST_BLOB:
            raise Rejected(f"a blob is larger than {LARGEST_BLOB} bytes")
        return await self._by_digest("blobs", repository, descriptor.digest, fetch, descriptor.size)

    async def metadata(self, repository: Repository, digest: str, fetch: Fetch) -> ImageMetadata:
        index = None
        for _ in range(_DEEPEST_INDEX):
            content = await self._by_digest("manifests", repository, digest, fetch)
            manifest = await self._parsed(content, fetch)
            if manifest.config is not None:
                config = await self.blob(repository, manifest.config, fetch)
                return ImageMetadata(await self.kept_json(content, fetch), await self.kept_json(config, fetch), index)
            index, digest = index or await self.kept_json(content, fetch), oci.default_platform(manifest).digest
        raise Rejected("the image's indexes are nested too deeply")

    async def referrers(self, repository: Repository, digest: str, fetch: Fetch, most: int) -> list[oci.Descriptor]:
        """From the API, or else from the tag that stands in for it. Of a link to a page, only the query is used."""
        found: list[oci.Descriptor] = []
        query = ""
        for _ in range(_MOST_PAGES):
            rest = f"referrers/{digest}{query}"
            response = await self._client.request(repository, "GET", rest, fetch, _ACCEPT, LARGEST_MANIFEST)
            if response.status in (400, 404, 405, 406, 501) and not query:
                index = await self.tagged_manifest(repository, digest.replace(":", "-")[:71], fetch)
                return list(index.manifests) if index else []
            found += (await self._parsed(_body(response), fetch)).manifests
            link = _NEXT_PAGE.search(response.headers.get("link", "")[:2048])
            if link is None or len(found) > most:
                return found
            query = link[1]
        raise Rejected(f"the list of referrers has more than {_MOST_PAGES} pages")

    async def _tagged(self, repository: Repository, tag: str, fetch: Fetch) -> bytes | None:
        response = await self._client.request(repository, "GET", f"manifests/{tag}", fetch, _ACCEPT, LARGEST_MANIFEST)
        if response.status == 404:
            return None
        content = _body(response)
        if claimed := response.headers.get("docker-content-digest"):
            oci.check_digest(content, claimed)
        return content

    async def _by_digest(
        self, kind: str, repository: Repository, digest: str, asker: Fetch, size: int = LARGEST_MANIFEST
    ) -> bytes:
        async def read(fetch: Fetch) -> bytes:
            accept = _ACCEPT if kind == "manifests" else "*/*"
            content = _body(await self._client.request(repository, "GET", f"{kind}/{digest}", fetch, accept, size))
            oci.check_digest(content, digest)
            fetch.lease.keep(len(content))
            return content

        return await self._memory.obtain((kind, repository, digest), asker, read, by_digest=True)

    async def kept_json(self, content: bytes, fetch: Fetch) -> Json:
        fetch.lease.keep(await self._worker.read(fetch, weigh_json, content))
        with reading("a document of the image"):
            return (await self._worker.read(fetch, json_object, content)).value

    async def _parsed(self, content: bytes, fetch: Fetch) -> oci.OciManifest:
        fetch.lease.buffer(len(content) + await self._worker.read(fetch, weigh_json, content))
        return await self._worker.read(fetch, oci.parse_manifest, content)


def _body(response: Response) -> bytes:
    if response.status == 404:
        raise Rejected("the registry has no such manifest or blob")
    if response.status != 200:
        raise Rejected(f"the registry refused the request (HTTP {response.status})")
    return response.body
