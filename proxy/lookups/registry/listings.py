"""Where each format keeps the signatures of an image. One listing serves every attestor."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from typing import Final, NamedTuple, TypeVar

from proxy.lookups.registry.content import RegistryContent
from proxy.lookups.registry.memory import ABSENCE, Fetch, RegistryMemory
from proxy.model.images import Repository, SignatureFormat, SignatureRead
from proxy.signatures import oci
from proxy.signatures.reading import Rejected

A = TypeVar("A")
T = TypeVar("T")

LISTING_LIFE: Final = 300.0
MOST_REFERRERS: Final = 50
MOST_SIGNATURES: Final = 100
MOST_BYTES: Final = 32 << 20
"""Of all the signatures that one question reads."""

_MOST_LISTED: Final = 1000
_AT_ONCE: Final = 4
_DESCRIPTOR: Final = 600
_ARTIFACT_TYPES: Final = {
    SignatureFormat.BUNDLE: "application/vnd.dev.sigstore.bundle",
    SignatureFormat.NOTARY: "application/vnd.cncf.notary.signature",
    SignatureFormat.LEGACY_REFERRER: "application/vnd.dev.cosign.artifact.sig.v1+json",
}


class Referrer(NamedTuple):
    digest: str
    layers: tuple[oci.Descriptor, ...]


class Listings:
    def __init__(self, content: RegistryContent, memory: RegistryMemory) -> None:
        self._content = content
        self._memory = memory

    async def layers(self, read: SignatureRead, form: SignatureFormat, fetch: Fetch) -> Sequence[oci.Descriptor]:
        """Each holds one signature."""
        if form is SignatureFormat.LEGACY:
            layers = await self._legacy(read, fetch)
        elif form is SignatureFormat.LEGACY_REFERRER and read.predicate_type:
            layers = ()
        else:
            wanted = _ARTIFACT_TYPES[form]
            found = await self.referrers(read.repository, read.digest, lambda kind: kind.startswith(wanted), fetch)
            layers = [layer for referrer in found for layer in referrer.layers]
        if len(layers) > MOST_SIGNATURES:
            raise Rejected(f"the image has more than {MOST_SIGNATURES} signatures")
        return layers

    async def referrers(
        self, repository: Repository, digest: str, is_wanted: Callable[[str], bool], asker: Fetch
    ) -> list[Referrer]:
        """The type is taken from each manifest, since cosign lists its bundles as empty."""

        async def listed(fetch: Fetch) -> Sequence[oci.Descriptor]:
            return _kept(await self._content.referrers(repository, digest, fetch, _MOST_LISTED), fetch)

        entries = await self._memory.obtain(("referrers", repository, digest), asker, listed)
        unsure = ("", oci.EMPTY_TYPE)
        chosen = [each.digest for each in entries if each.artifact_type in unsure or is_wanted(each.artifact_type)]
        if len(chosen) > MOST_REFERRERS or len(entries) > _MOST_LISTED:
            raise Rejected(f"the image has more than {MOST_REFERRERS} referrers to read")

        async def opened(own: str) -> Referrer | None:
            manifest = await self._content.manifest(repository, own, asker)
            if manifest.subject != digest or not is_wanted(manifest.artifact_type):
                return None
            if len(manifest.layers) > MOST_SIGNATURES:
                raise Rejected(f"a referrer has more than {MOST_SIGNATURES} layers")
            return Referrer(own, manifest.layers)

        return list(filter(None, await each_of(list(dict.fromkeys(chosen)), opened)))

    async def _legacy(self, read: SignatureRead, asker: Fetch) -> Sequence[oci.Descriptor]:
        tag = f"{read.tag_prefix}{read.digest.replace(':', '-')}.{'att' if read.predicate_type else 'sig'}"

        async def listed(fetch: Fetch) -> Sequence[oci.Descriptor]:
            manifest = await self._content.tagged_manifest(read.repository, tag, fetch)
            return _kept(manifest.layers if manifest else (), fetch)

        return await self._memory.obtain(("layers", read.repository, tag), asker, listed)


def _kept(found: Sequence[oci.Descriptor], fetch: Fetch) -> Sequence[oci.Descriptor]:
    fetch.keep_for(LISTING_LIFE if found else ABSENCE)
    for each in found:
        notes = sum(200 + len(name) + len(value) for name, value in each.annotations.items())
        fetch.lease.keep(_DESCRIPTOR + len(each.media_type) + len(each.artifact_type) + len(each.platform) + notes)
    return found


async def each_of(items: Sequence[A], work: Callable[[A], Awaitable[T]]) -> list[T]:
    """A few at a time, with the results in order."""
    results: list[T] = []
    for start in range(0, len(items), _AT_ONCE):
        for result in await asyncio.gather(*map(work, items[start : start + _AT_ONCE]), return_exceptions=True):
            if isinstance(result, BaseException):
                raise result
            results.append(result)
    return results
