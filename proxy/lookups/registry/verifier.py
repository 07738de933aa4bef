"""Finds the signatures of an image, and has each checked away from the event loop."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Final, NamedTuple

import structlog

from proxy.egress.client import CallFailed
from proxy.egress.guard import EgressRefused
from proxy.egress.rules.origins import Trust
from proxy.egress.rules.url import parse_url
from proxy.lookups.registry.content import LARGEST_MANIFEST, RegistryContent
from proxy.lookups.registry.hops import Hop, Hops
from proxy.lookups.registry.listings import MOST_BYTES, MOST_SIGNATURES, Listings, each_of
from proxy.lookups.registry.memory import ABSENCE, Fetch
from proxy.lookups.registry.trusted_roots import TrustedRoots
from proxy.lookups.registry.worker import RegistryWorker
from proxy.model.errors import origin_of
from proxy.model.images import Signatory, SignatureFinding, SignatureFormat, SignatureRead, Verification
from proxy.signatures.oci import Descriptor
from proxy.signatures.reading import Rejected, SearchNeeded
from proxy.values.json import Json
from proxy.values.json_text import dump_json
from proxy.values.json_weight import weigh_json

log = structlog.get_logger()

_WORTH_SKIPPING: Final = 1 << 20
_LONGEST_QUOTE: Final = 512
_FINDING: Final = 700
_LONGEST_HINT: Final = 1.0
_OTHER_FORMATS: Final = (SignatureFormat.LEGACY, SignatureFormat.BUNDLE, SignatureFormat.NOTARY)


class _Checked(NamedTuple):
    finding: SignatureFinding
    statement: Json = None
    outage: CallFailed | None = None
    signatory: Signatory | None = None


class _SignatureBudget:
    """Holds one question to its bounds, however its signatures are spread over formats and referrers."""

    def __init__(self) -> None:
        self._count = self._size = 0

    def add(self, layers: Sequence[Descriptor]) -> None:
        self._count += len(layers)
        self._size += sum(layer.size for layer in layers)
        if self._count > MOST_SIGNATURES or self._size > MOST_BYTES:
            raise Rejected(f"the image has more than {MOST_SIGNATURES} signatures, or {MOST_BYTES >> 20} MiB of them")


class SignatureVerifier:
    def __init__(
        self, hops: Hops, content: RegistryContent, listings: Listings, roots: TrustedRoots, worker: RegistryWorker
    ) -> None:
        self._hops, self._content, self._listings, self._roots = hops, content, listings, roots
        self._worker = worker

    async def verify(self, read: SignatureRead, fetch: Fetch) -> Verification:
        checked = await (self._artifacts if read.artifact_type else self._signatures)(read, fetch, _SignatureBudget())
        counting = [each for each in checked if not each.finding.objection]
        # An attestation that could not be judged might be the one that fails the conditions.
        if not counting or read.predicate_type or read.artifact_type:
            for outage in filter(None, (each.outage for each in checked)):
                raise outage
        if not counting:
            fetch.keep_for(ABSENCE)
        fetch.lease.keep(sum(_FINDING + len(each.finding.expected + each.finding.received) for each in checked))
        fetch.lease.keep(sum(len(part) for part in read.signer if type(part) is str))  # The cache's key holds them.
        statements = tuple(each.statement for each in counting if each.statement is not None)
        other = None if checked or read.artifact_type else await self._other_format(read, fetch)
        private, fetch.taint = bool(fetch.taint), 0  # The rule marks what it reads of it.
        findings = tuple(each.finding for each in checked)
        signatories = frozenset(each.signatory for each in counting if each.signatory)
        return Verification(findings, bool(counting), statements, other, private, signatories)

    async def _signatures(self, read: SignatureRead, fetch: Fetch, budget: _SignatureBudget) -> list[_Checked]:
        checked: list[_Checked] = []
        for form in read.formats:
            layers = [each for each in await self._listings.layers(read, form, fetch) if not _is_other(each, read)]
            budget.add(layers)
            checked += await each_of(layers, partial(self._check, read, form, fetch))
            if not read.predicate_type and not all(each.finding.objection for each in checked):
                break
        return checked

    async def _artifacts(self, read: SignatureRead, fetch: Fetch, budget: _SignatureBudget) -> list[_Checked]:
        """Each referrer of the type names the image as its subject, and is signed as an image would be."""
        checked: list[_Checked] = []
        kind = read.artifact_type
        for artifact in await self._listings.referrers(read.repository, read.digest, kind.__eq__, fetch):
            found = await self._signatures(read._replace(digest=artifact.digest, artifact_type=""), fetch, budget)
            best = next((each for each in found if not each.finding.objection), None)
            if best is None or not artifact.layers:
                unsigned = SignatureFinding(f"referrer {artifact.digest[:19]}", "the referrer is unsigned or empty")
                checked += (found if artifact.layers else []) or [_Checked(unsigned)]
                continue
            budget.add(artifact.layers[:1])
            payload = await self._content.kept_json(
                await self._content.blob(read.repository, artifact.layers[0], fetch), fetch
            )
            checked.append(best._replace(statement={"predicateType": kind, "predicate": payload}))
            checked += [each for each in found if each.signatory and each is not best]  # A count needs each signer.
        return checked

    async def _check(self, read: SignatureRead, form: SignatureFormat, fetch: Fetch, layer: Descriptor) -> _Checked:
        label = f"{layer.digest[:19]} in {form}"
        content = await self._content.blob(read.repository, layer, fetch)
        root = await self._roots.of(read.signer) if read.signer.needs_trusted_root else b""
        check = partial(_check_layer, read, form, layer, content, root)
        fetch.lease.buffer(4 * len(content))
        try:
            try:
                statement, signatory = await self._worker.run(fetch, check)
            except SearchNeeded as needed:
                statement, signatory = await self._worker.run(
                    fetch, partial(check, await self._search(read, needed, fetch))
                )
        except Rejected as error:
            quoted = error.expected[:_LONGEST_QUOTE], error.received[:_LONGEST_QUOTE]
            return _Checked(SignatureFinding(label, error.reason, *quoted))
        except CallFailed as error:
            return _Checked(SignatureFinding(label, "the transparency log could not be searched"), outage=error)
        if not read.predicate_type:
            return _Checked(SignatureFinding(label), signatory=signatory)
        fetch.lease.keep(await self._worker.run(fetch, lambda: weigh_json(dump_json(statement))))
        return _Checked(SignatureFinding(label), statement, signatory=signatory)

    async def _search(self, read: SignatureRead, needed: SearchNeeded, fetch: Fetch) -> bytes:
        url = parse_url(f"{read.signer.log_url.rstrip('/')}/api/v1/log/entries/retrieve")
        hop = Hop(url.origin, Trust.ANYONE if fetch.tenant else Trust.AUTHOR)
        try:
            response = await self._hops.send(hop, "POST", url.target, fetch, (), LARGEST_MANIFEST, needed.query)
        except EgressRefused:
            raise Rejected("the signature brings no log entry, and the guard refused a search of the log") from None
        if response.status != 200 or not response.body:
            raise Rejected(needed.reason)
        return response.body

    async def _other_format(self, read: SignatureRead, fetch: Fetch) -> SignatureFormat | None:
        """Only the message depends on it."""
        with suppress(Rejected, CallFailed, EgressRefused, TimeoutError):
            async with asyncio.timeout(_LONGEST_HINT):
                for form in _OTHER_FORMATS:
                    if form not in read.formats and await self._listings.layers(read, form, fetch):
                        return form
        return None


def _is_other(layer: Descriptor, read: SignatureRead) -> bool:
    """The annotation is not signed, so it can only spare us a large download. The statement's own type decides."""
    claimed = layer.annotations.get("predicateType", read.predicate_type)
    return bool(read.predicate_type) and claimed != read.predicate_type and layer.size > _WORTH_SKIPPING


def _check_layer(
    read: SignatureRead, form: SignatureFormat, layer: Descriptor, content: bytes, root: bytes, searched: bytes = b""
) -> tuple[Json, Signatory]:
    from proxy.signatures.layers import check_layer  # The import takes long, so it too happens on this thread.

    try:
        return check_layer(read, form, layer, content, root, searched)
    except Rejected:
        raise
    except Exception as error:
        # As an error, bytes that trip a parser would be admitted under `failurePolicy: Ignore`.
        log.warning("a signature could not be read", cause=origin_of(error))
        raise Rejected("the signature is malformed") from None
