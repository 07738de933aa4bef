"""Answers the questions of `model/images.py`. Only an outage is a failure: anything else is the image's fault."""

import asyncio
from collections.abc import Hashable, Iterable
from functools import partial
from math import inf
from time import monotonic
from typing import Final

from proxy.egress.client import CallFailed, ReplyTooLarge
from proxy.egress.guard import EgressGuard, EgressRefused
from proxy.egress.rules.url import UrlRefused
from proxy.kube.retry import current_deadline
from proxy.lookups.charges import NoRoom, payer_of
from proxy.lookups.registry.client import RegistryClient
from proxy.lookups.registry.content import RegistryContent
from proxy.lookups.registry.hops import Hops
from proxy.lookups.registry.listings import Listings
from proxy.lookups.registry.logins import Logins
from proxy.lookups.registry.memory import ABSENCE, Fetch, RegistryMemory
from proxy.lookups.registry.settings import RegistrySettings
from proxy.lookups.registry.trusted_roots import TrustedRoots
from proxy.lookups.registry.verifier import SignatureVerifier
from proxy.lookups.registry.worker import RegistryWorker
from proxy.model.errors import origin_of
from proxy.model.images import GivenImageRead, ImageFault, LoginRead, MetadataRead, Question, SignatureRead, TagRead
from proxy.model.lookup import LookupFailure, Reply
from proxy.model.request import Request
from proxy.model.sample import Sample
from proxy.signatures.reading import Rejected

_OfRepository = TagRead | MetadataRead | SignatureRead

_TAG_MEMORY: Final = 3600.0
"""A question says how old a tag's digest may be. An older one is still of use, since a HEAD can confirm it."""
_PATIENCE: Final = 0.9
"""The part of a rule's time that one round may take. With the rest, its other images can still be found wanting."""


class RegistryResolver:
    def __init__(self, settings: RegistrySettings, guard: EgressGuard, memory: RegistryMemory, logins: Logins) -> None:
        self._memory, self._logins = memory, logins
        self._hops = Hops(guard, memory)
        self._worker = RegistryWorker()
        self._content = RegistryContent(RegistryClient(self._hops, memory), memory, self._worker)
        self._roots = TrustedRoots(settings, self._hops, memory)
        self._verifier = SignatureVerifier(
            self._hops, self._content, Listings(self._content, memory), self._roots, self._worker
        )
        self._hits = 0

    def peek(self, question: Question, request: Request, live: bool) -> Reply | None:
        if isinstance(question, LoginRead):
            return self._logins.peek(question)
        if isinstance(question, GivenImageRead):
            return None
        found = self._memory.cache.get(_key(question), question.repository.tenant)
        if found is None or (found.reply.cached and found.began < _not_before(question, request, live)):
            return None
        self._hits += 1
        return found.reply if found.began < request.received else found.reply._replace(cached=False)

    async def load(self, question: Question, request: Request, live: bool) -> Reply:
        if isinstance(question, LoginRead):
            return await self._logins.load(question, request)
        if isinstance(question, GivenImageRead):
            return Reply()
        asker = self._memory.begin(payer_of(request), question.repository.tenant, _not_before(question, request, live))
        patience = (current_deadline() - monotonic()) * _PATIENCE
        try:
            async with asyncio.timeout(None if patience == inf else patience):
                found = await self._memory.remembered(_key(question), asker, partial(self._answer, question))
        except TimeoutError:
            return Reply(failure=LookupFailure.UNAVAILABLE, cause="the registry did not answer within the deadline")
        except CallFailed as error:
            return Reply(failure=LookupFailure.UNAVAILABLE, cause=str(error))
        except NoRoom as error:
            return Reply(failure=LookupFailure.PAST_CACHE_SIZE, cause=str(error))
        return found.reply if found.began < request.received else found.reply._replace(cached=False)

    def tidy(self) -> None:
        self._memory.cache.drop_expired()
        self._roots.tidy()

    async def close(self) -> None:
        await self._roots.close()
        await self._memory.close()
        await self._hops.close()
        self._worker.close()

    def samples(self) -> Iterable[Sample]:
        for tenant, count in self._hops.calls.items():
            about = "Requests to registries, by the namespace of the policy."
            yield Sample("registry_requests", "counter", about, count, {"tenant": tenant})
        yield Sample("registry_cache_hits", "counter", "Questions about images answered from memory.", self._hits)
        yield Sample("registry_cache_bytes", "gauge", "Size of what is kept of images.", self._memory.cached.used)

    async def _answer(self, question: _OfRepository, fetch: Fetch) -> object:
        try:
            if isinstance(question, SignatureRead):
                return await self._verifier.verify(question, fetch)
            if isinstance(question, MetadataRead):
                return await self._content.metadata(question.repository, question.digest, fetch)
            return await self._resolve(question, fetch)
        except (EgressRefused, UrlRefused) as error:
            reason = f"the egress guard refused a call: {error}"
        except (Rejected, ReplyTooLarge) as error:
            reason = str(error)
        except (CallFailed, NoRoom):
            raise
        except Exception as error:
            # As an error, a reply that trips us would be admitted under `failurePolicy: Ignore`.
            reason = f"the registry's reply could not be read ({origin_of(error).partition(' ')[0]})"
        fetch.keep_for(ABSENCE)
        return ImageFault(reason)

    async def _resolve(self, read: TagRead, fetch: Fetch) -> str:
        known = self._memory.cache.get(_key(read), fetch.tenant)
        last = known.reply.value if known and type(known.reply.value) is str else ""
        fetch.keep_for(_TAG_MEMORY)
        try:
            return await self._content.digest_of_tag(read.repository, read.tag, fetch, last)
        finally:
            fetch.taint = 0  # A digest may always be shown, and enter a patch.


def _key(question: _OfRepository) -> Hashable:
    return (question.repository, question.tag) if type(question) is TagRead else question


def _not_before(question: _OfRepository, request: Request, live: bool) -> float:
    if live or (type(question) is SignatureRead and not question.uses_cache):
        return request.received
    return request.received - question.max_age if type(question) is TagRead else -inf
