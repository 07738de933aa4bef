"""The neighbour webhook: it gets each review that our policies allow, and its answer is merged with ours."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from math import ceil
from pathlib import Path
from time import monotonic
from typing import Final, NamedTuple
from urllib.parse import unquote

import orjson
import structlog

from proxy.documents.files import InputError
from proxy.egress.client import (
    CallFailed,
    CallTimedOut,
    GuardedClient,
    ReplyMalformed,
    ReplyTooLarge,
    tls_context,
)
from proxy.egress.guard import EgressGuard, EgressRefused
from proxy.egress.rules.origins import Trust
from proxy.egress.rules.url import Url, UrlRefused, encode_target, has_dot_segment
from proxy.model.request import Request
from proxy.model.rule import Phase
from proxy.model.sample import Sample
from proxy.review.decode import API_VERSION
from proxy.review.encode import answer, written
from proxy.review.review_memory import UNCOUNTED, ReviewClaim
from proxy.rules.patch.json_patch import diff
from proxy.sidecar.settings import UpstreamSettings
from proxy.sidecar.upstream_reply import UpstreamFailed, UpstreamVerdict, invalid, patched, read_verdict
from proxy.values.json import EMPTY, Json

log = structlog.get_logger()

_CA_CHECK_INTERVAL: Final = 1.0
_HOP_WEIGHT: Final = 64 << 10
"""The connection to the neighbour, with an answer of up to UNCOUNTED."""
_HOP_COPIES: Final = 3
"""A body is copied behind its HTTP head, into TLS's buffer, and into the socket's queue."""


class Forwarded(NamedTuple):
    allowed: bool
    body: bytes
    """The AdmissionReview for the API server."""


class Upstream:
    def __init__(self, settings: UpstreamSettings, guard: EgressGuard) -> None:
        """Raises InputError for settings that cannot work."""
        is_secure = settings.upstream is not None and settings.upstream.origin.scheme == "https"
        if (settings.upstream_ca or settings.upstream_server_name) and not is_secure:
            name = "upstream-ca" if settings.upstream_ca else "upstream-server-name"
            raise InputError(f"{name} needs an https upstream")
        assert settings.upstream is not None
        self._url = settings.upstream
        self._settings = settings
        self._client = GuardedClient(guard, Trust.OPERATOR)
        self._ca = _read_ca(settings.upstream_ca) if settings.upstream_ca else ""
        self._ca_checked = monotonic()
        self._ca_problem = ""
        self._results: Counter[str] = Counter()

    async def forward(
        self,
        phase: Phase,
        rest: str,
        body: bytes,
        request: Request,
        deadline: float,
        claim: ReviewClaim,
        *,
        mutated: Json = None,
        warnings: Sequence[str] = (),
        audit_annotations: Mapping[str, str] = EMPTY,
    ) -> Forwarded:
        """The whole answer to a review that our policies allowed. `mutated` is the object after our mutations.

        Raises LimitExceeded for lack of memory, since no failure policy may admit what the neighbour was kept from.
        """
        uid = request.uid
        ours = request.object if mutated is None else mutated
        try:
            if ours is not request.object:
                changed = {
                    "kind": "AdmissionReview",
                    "apiVersion": API_VERSION,
                    "request": {**request.raw, "object": ours},
                }
                body = written(changed, claim, copies=1)
            claim.wait(_HOP_WEIGHT + len(body) * _HOP_COPIES)
            verdict = await self._ask(rest, body, uid, deadline, claim, may_patch=phase is Phase.MUTATE)
            both = patched(ours, verdict.patch) if verdict.allowed and verdict.patch else ours
            merged = answer(
                uid,
                verdict.allowed,
                verdict.message,
                code=verdict.code,
                status=verdict.status,
                warnings=[*warnings, *verdict.warnings],
                audit_annotations={**verdict.audit_annotations, **audit_annotations},
                patch=diff(request.object, both),
                claim=claim,
            )
        except UpstreamFailed as error:
            failure = error
        except (orjson.JSONEncodeError, RecursionError):
            failure = UpstreamFailed("its patch does not apply", "the object is nested too deeply")
        else:
            self._results["allowed" if verdict.allowed else "denied"] += 1
            if not verdict.allowed:
                log.info("upstream denied", uid=uid)
            return Forwarded(verdict.allowed, merged)
        self._results["failed"] += 1
        log.warning("upstream failed", uid=uid, failure=failure.kind, cause=failure.cause)
        message = f"the upstream webhook failed: {failure.kind} (request {uid})"
        allowed = self._settings.upstream_failure_policy == "Ignore" and not failure.is_denial
        without_neighbour = answer(
            uid,
            allowed,
            message,
            code=500,
            warnings=[*warnings, message] if allowed else warnings,
            audit_annotations=audit_annotations,
            patch=diff(request.object, ours),
            claim=claim,
        )
        return Forwarded(allowed, without_neighbour)

    def samples(self) -> Iterable[Sample]:
        for result in ("allowed", "denied", "failed"):
            count = self._results[result]
            yield Sample("upstream_calls", "counter", "Reviews sent to the upstream.", count, {"result": result})

    async def close(self) -> None:
        await self._client.close()

    async def _ask(
        self, rest: str, body: bytes, uid: str, deadline: float, claim: ReviewClaim, *, may_patch: bool
    ) -> UpstreamVerdict:
        timeout = min(self._settings.upstream_timeout, deadline - monotonic())
        if timeout <= 0:
            raise UpstreamFailed("it did not answer in time", "our own policies used up the review's time")
        metered = UNCOUNTED

        def meter(size: int) -> None:
            nonlocal metered
            if size > metered:
                claim.take(size - metered)
                metered = size

        try:
            response = await self._client.request(
                "POST",
                _url_for(self._url, rest, ceil(timeout)),
                body=body,
                ca_bundle=self._current_ca(),
                server_name=self._settings.upstream_server_name,
                max_size=self._settings.max_upstream_reply,
                timeout=timeout,
                repeatable=True,  # The API server too may send a webhook one request twice.
                meter=meter,
            )
        except CallTimedOut as error:
            raise UpstreamFailed("it did not answer in time", str(error)) from None
        except ReplyTooLarge as error:
            raise UpstreamFailed("its answer is past max-upstream-reply", str(error)) from None
        except ReplyMalformed as error:
            raise invalid(str(error)) from None
        except (CallFailed, EgressRefused, UrlRefused) as error:
            raise UpstreamFailed("it could not be reached", str(error)) from None
        if response.status // 100 != 2:
            raise UpstreamFailed("it answered with an HTTP error", f"HTTP {response.status}")
        return read_verdict(response.body, uid, claim.parse, may_patch=may_patch)

    def _current_ca(self) -> str:
        path = self._settings.upstream_ca
        if path is not None and monotonic() - self._ca_checked > _CA_CHECK_INTERVAL:
            self._ca_checked = monotonic()
            try:
                self._ca, self._ca_problem = _read_ca(path), ""
            except InputError as error:
                if str(error) != self._ca_problem:
                    log.warning("keeping the last good upstream CA", cause=str(error))
                self._ca_problem = str(error)
        return self._ca


@lru_cache(maxsize=16)
def _url_for(upstream: Url, rest: str, seconds: int) -> Url:
    if has_dot_segment(unquote(rest)):
        raise UrlRefused("the review's path would leave the upstream's URL")
    path, _, query = upstream.target.partition("?")
    if rest:
        path = path.removesuffix("/") + encode_target(rest)
    return Url(upstream.origin, f"{path}?{query}{'&' if query else ''}timeout={seconds}s")


def _read_ca(path: Path) -> str:
    try:
        # An empty file must not come to mean the system's roots.
        bundle = path.read_text("ascii", "ignore") or "\n"
        tls_context(bundle)
    except OSError as error:
        raise InputError(f"upstream-ca: {path}: {error.strerror}") from None
    except CallFailed as error:
        raise InputError(f"upstream-ca: {path}: {error}") from None
    return bundle
