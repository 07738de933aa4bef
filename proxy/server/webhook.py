"""From a review that has arrived to its answer."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from time import monotonic
from typing import TYPE_CHECKING, Final

import structlog

from proxy.model.request import MalformedRequest, Request
from proxy.model.webhook_path import FailurePolicy
from proxy.review.allowance import LimitExceeded
from proxy.review.decode import UnreadableObject, find_uid, read_request
from proxy.review.encode import answer, plain_admission
from proxy.review.review_memory import SMALL_BODY, UNCOUNTED
from proxy.review.reviewer import Review, Reviewer
from proxy.review.routing import OutsideJurisdiction
from proxy.rules.patch.json_patch import diff
from proxy.server.decision_log import DecisionLog
from proxy.server.http.connection import Page
from proxy.server.http.request_reader import ReviewCall
from proxy.server.routes import Route
from proxy.values.json import EMPTY, Json

if TYPE_CHECKING:
    from proxy.control.stamps.stamper import Stamper
    from proxy.sidecar.upstream import Upstream
    from proxy.sources.cluster.admission import PolicyVerdict

log = structlog.get_logger()

Answered = tuple[str, bytes]
"""The decision's name in metrics, and the AdmissionReview."""

_DENIAL_GROWTH: Final = 64
"""Bytes for each character of a denial, at worst, while it is quoted for YAML and then for JSON."""

# The API server tries again, perhaps on another replica.
_NOT_READY: Final = Page(503, b"the policies are not loaded yet\n", headers="Retry-After: 1\r\n")


@dataclass(eq=False, slots=True, kw_only=True)
class Webhook:
    reviewer: Reviewer
    decision_log: DecisionLog
    review_policy: Callable[[Request], Awaitable["PolicyVerdict"]] | None
    is_loaded: Callable[[], bool]
    upstream: "Upstream | None"
    max_depth: int
    shadow: bool
    stands_by: Callable[[], bool] | None = None
    """Whether Kyverno decides for now, so that not even a limit of ours may refuse a request."""
    stamper: "Stamper | None" = None

    def _never_denies(self, route: Route) -> bool:
        """Shadow mode mutes our own policies. It must not let a review past an upstream that has not seen it."""
        return (self.shadow or bool(self.stands_by and self.stands_by())) and not route.forwards

    async def serve(self, body: bytes, call: ReviewCall) -> bytes | Page:
        route, arrived, claim = call.route, call.arrived, call.claim
        request = None
        try:
            if claim.refusal is not None:
                raise claim.refusal
            if len(body) > SMALL_BODY:
                claim.parse_large()
            request = read_request(body, self.max_depth)
            if not self.is_loaded():
                return plain_admission(request.uid) if self._never_denies(route) else _NOT_READY
            decision, reply = await self._decide(call, request, body)
        except MalformedRequest as error:
            log.warning("malformed review", cause=str(error))
            self.decision_log.endpoints[route.name].add("malformed", monotonic() - arrived)
            if isinstance(error, UnreadableObject):
                return answer(find_uid(body), self._never_denies(route), str(error))
            return Page(400, f"{error}\n".encode())
        except LimitExceeded as limit:
            decision, reply = "refused", self._refusal(route, request.uid if request else find_uid(body), limit)
        except asyncio.CancelledError:
            # A review is cancelled when its caller leaves, or when another namespace needs its memory.
            task = asyncio.current_task()
            if claim.refusal is None or task is None or task.uncancel():
                raise
            decision, reply = "refused", self._refusal(route, request.uid if request else "", claim.refusal)
        except Exception:
            uid = request.uid if request else find_uid(body)
            log.exception("review failed", uid=uid)
            allowed = self._never_denies(route) or route.lane is FailurePolicy.IGNORE
            decision, reply = "error", answer(uid, allowed, f"internal error in the webhook (request {uid})", code=500)
        finally:
            if claim.holding is not None:
                claim.stop_waiting()
        self.decision_log.endpoints[route.name].add(decision, monotonic() - arrived)
        return reply

    def _refusal(self, route: Route, uid: str, limit: LimitExceeded) -> bytes:
        # Its traceback would keep the body alive until the next collection.
        limit.__traceback__ = None
        self.decision_log.refused(uid, limit)
        return answer(uid, self._never_denies(route), str(limit), code=limit.code)

    async def _decide(self, call: ReviewCall, request: Request, body: bytes) -> Answered:
        route, arrived = call.route, call.arrived
        delivery, budget = route.delivery, route.budget
        if delivery is None:
            assert self.review_policy is not None
            call.claim.wait()
            return self._plain_verdict(route, request, *await self.review_policy(request))
        if route.edit_note is not None:
            return "skipped", answer(request.uid, True, patch=diff(request.object, route.edit_note(request.object)))
        if route.stamps and self.stamper:
            call.claim.wait()
            stamped, warnings = await self.stamper.stamp(route.rest, request)
            patch = [] if stamped is request.object else diff(request.object, stamped)
            return "skipped", answer(request.uid, True, warnings=warnings, patch=patch)
        overdue = request.received - arrived > budget / 2
        try:
            review = await self.reviewer.review(request, delivery, arrived + budget, call.claim, overdue)
        except OutsideJurisdiction as outside:
            return self._plain_verdict(route, request, str(outside))
        if review.results or review.object is not request.object or self.decision_log.logs_all:
            return await self._conclude(call, review, body)
        if route.forwards:
            return await self._forward(call, request, body, "allowed", request.object)
        return "skipped" if review.skipped else "allowed", plain_admission(request.uid)

    async def _conclude(self, call: ReviewCall, review: Review, body: bytes) -> Answered:
        route, claim = call.route, call.claim
        request, results, mutated = review.request, review.results, review.object
        review = review.for_answer()
        if (length := sum([len(result.outcome.message) for result in review.results if result.denies])) > UNCOUNTED:
            claim.take(length * _DENIAL_GROWTH)
        verdict = review.decision()
        patch = diff(request.object, mutated) if verdict.allowed and mutated is not request.object else []
        decision = "denied" if not verdict.allowed else "patched" if patch else "allowed"
        self.decision_log.decided(request, decision, results)
        if self.shadow:
            verdict, patch, mutated = Review(request, (), request.object).decision(), [], request.object
        if not (route.forwards and verdict.allowed):
            return decision, answer(
                request.uid,
                verdict.allowed,
                verdict.message,
                warnings=verdict.warnings,
                audit_annotations=verdict.audit_annotations,
                patch=patch,
                claim=claim,
            )
        return await self._forward(call, request, body, decision, mutated, verdict.warnings, verdict.audit_annotations)

    async def _forward(
        self,
        call: ReviewCall,
        request: Request,
        body: bytes,
        decision: str,
        mutated: Json,
        warnings: Sequence[str] = (),
        audit_annotations: Mapping[str, str] = EMPTY,
    ) -> Answered:
        route = call.route
        assert route.delivery is not None and self.upstream is not None
        forwarded = await self.upstream.forward(
            route.delivery.phase,
            route.rest,
            body,
            request,
            call.arrived + route.budget,
            call.claim,
            mutated=mutated,
            warnings=warnings,
            audit_annotations=audit_annotations,
        )
        return decision if forwarded.allowed else "denied", forwarded.body

    def _plain_verdict(self, route: Route, request: Request, denial: str, warnings: Sequence[str] = ()) -> Answered:
        decision = "denied" if denial else "allowed"
        self.decision_log.decided(request, decision, (), denial)
        return decision, answer(request.uid, self._never_denies(route) or not denial, denial, warnings=warnings)
