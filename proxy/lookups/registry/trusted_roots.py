"""The Sigstore trusted root for each attestor: ours, the operator's, or one that is kept current through TUF."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from math import inf
from pathlib import Path
from time import monotonic
from typing import Final

import structlog

from proxy.documents.files import InputError
from proxy.egress.client import CallFailed
from proxy.egress.guard import EgressRefused
from proxy.egress.rules.origins import Trust
from proxy.egress.rules.url import parse_url
from proxy.lookups.registry.hops import Hop, Hops
from proxy.lookups.registry.memory import LONGEST_FETCH, RegistryMemory
from proxy.lookups.registry.settings import RegistrySettings
from proxy.lookups.registry.watched_file import WatchedFile, read_small_file
from proxy.model.images import Signer, TufSource
from proxy.signatures.reading import Rejected

log = structlog.get_logger()

_REFRESH_EVERY: Final = 3600.0
_RETRY_EVERY: Final = 60.0
_IDLE: Final = 24 * 3600.0
_LARGEST_FILE: Final = 4 << 20


@dataclass(slots=True)
class _Followed:
    trust: Trust
    used: float = inf
    content: bytes = b""
    tuf_root: bytes = b""
    """The newest that was verified, so that a mirror cannot take us back to keys that were retired."""
    due: float = 0.0
    refresh: "asyncio.Task[Exception | None] | None" = None


class TrustedRoots:
    def __init__(self, settings: RegistrySettings, hops: Hops, memory: RegistryMemory) -> None:
        if settings.tuf_root and not settings.tuf_mirror:
            raise InputError("tuf-root needs tuf-mirror")
        self._hops, self._memory = hops, memory
        self._file = WatchedFile(settings.trusted_root, _usable) if settings.trusted_root else None
        self._of_file = self._file.current() if self._file else b""
        self._own = _Followed(Trust.OPERATOR)
        self._followed: dict[TufSource, _Followed] = {}
        if settings.tuf_mirror:
            root = WatchedFile(settings.tuf_root, bytes).current() if settings.tuf_root else b""
            self._followed[TufSource(settings.tuf_mirror, root)] = self._own

    async def of(self, signer: Signer) -> bytes:
        """Only the first use of a policy's own mirror waits. Every refresh happens outside the reviews."""
        if signer.trusted_root:
            return signer.trusted_root.encode()
        if signer.tuf is None:
            return self._own.content or self._of_file or _shipped("trusted_root.json")
        followed = self._followed.setdefault(signer.tuf, _Followed(Trust.AUTHOR))
        followed.used = monotonic() if followed is not self._own else inf
        if not followed.content and (error := await asyncio.shield(self._refreshing(signer.tuf, followed))):
            raise error.with_traceback(None)
        return followed.content

    def tidy(self) -> None:
        if self._file and self._file.current() != self._of_file:
            self._of_file = self._file.current()
            self._memory.cache.clear()
        for source, followed in list(self._followed.items()):
            if monotonic() - followed.used > _IDLE:
                del self._followed[source]
            elif monotonic() > followed.due:
                self._refreshing(source, followed)

    async def close(self) -> None:
        tasks = [each.refresh for each in self._followed.values() if each.refresh]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    def _refreshing(self, source: TufSource, followed: _Followed) -> "asyncio.Task[Exception | None]":
        if followed.refresh is None or followed.refresh.done():
            followed.refresh = asyncio.create_task(self._refresh(source, followed))
        return followed.refresh

    async def _refresh(self, source: TufSource, followed: _Followed) -> Exception | None:
        loop, followed.due = asyncio.get_running_loop(), monotonic() + _RETRY_EVERY

        def download(url: str) -> bytes | None:
            return asyncio.run_coroutine_threadsafe(self._download(url, followed.trust), loop).result(LONGEST_FETCH)

        try:
            content, followed.tuf_root = await asyncio.to_thread(_through_tuf, source, followed.tuf_root, download)
        except (Rejected, EgressRefused, CallFailed) as error:
            log.warning("the trusted root was not refreshed", mirror=source.mirror, cause=str(error))
            return error
        if content != followed.content and (followed.content or followed is self._own):
            self._memory.cache.clear()
            log.info("the trusted root was refreshed", mirror=source.mirror)
        followed.content, followed.due = content, monotonic() + _REFRESH_EVERY
        return None

    async def _download(self, text: str, trust: Trust) -> bytes | None:
        url, fetch = parse_url(text), self._memory.begin("", "")
        response, _ = await self._hops.follow(Hop(url.origin, trust), "GET", url.target, fetch, (), _LARGEST_FILE)
        return response.body if response.status == 200 else None


def _through_tuf(source: TufSource, newest: bytes, download: Callable[[str], bytes | None]) -> tuple[bytes, bytes]:
    from proxy.lookups.registry.tuf_update import update  # Its library takes 6 MB.

    given = read_small_file(Path(source.root_path)) if source.root_path else source.root
    content, tuf_root = update(source.mirror, newest or given or _shipped("root.json"), download)
    return _usable(content), tuf_root


def _usable(content: bytes) -> bytes:
    import json

    from proxy.signatures.trusted_root import parse_trusted_root

    content = content.decode(json.detect_encoding(content), "replace").encode()  # An editor may have saved it.
    parse_trusted_root(content)
    return content


@cache
def _shipped(name: str) -> bytes:
    return (files("proxy.signatures") / "public_root" / name).read_bytes()
