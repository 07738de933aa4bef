"""From a review that has arrived to its answer."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from time import monotonic
from typing import TYPE_CHECKING, Final

import structlog

from proxy.engine.bypass import left_out
from proxy.engine.conversion import steps_of_call
from proxy.engine.decision import decide
from proxy.engine.policy_set import FailurePolicy
from proxy.engine.reinvocation import hide_note, mutate_once
from proxy.engine.step import Step
from proxy.model.request import MalformedRequest, Request
from proxy.model.result import Result
from proxy.model.rule import Phase
from proxy.review.decode import LimitExceeded, UnreadableObject, find_uid, read_request
from proxy.review.driver import Driver
from proxy.review.encode import answer, plain_admission
from proxy.review.review_memory import SMALL_BODY, UNCOUNTED
from proxy.rules.patch.json_patch import diff
from proxy.server.decision_log import DecisionLog
from proxy.server.http.connection import Page, ReviewCall
from proxy.server.routes import Route
from proxy.values.json import Json, text_at

if TYPE_CHECKING:
    from proxy.sidecar.upstream import Upstream

log = structlog.get_logger()

Answered = tuple[str, bytes]
"""The decision's name in metrics, and the AdmissionReview."""

_DENIAL_GROWTH: Final = 64
"""Bytes for each character of a denial, at worst, while it is quoted for YAML and then for JSON."""

# The API server tries again, perhaps on another replica.
_NOT_READY: Final = Page(503, b"the policies are not loaded yet\n", headers="Retry-After: 1\r\n")


@dataclass(eq=False, slots=True, kw_only=True)
class Webhook:
    plan: Callable[[Phase, Request, FailurePolicy | None], Sequence[Step]]
    driver: Driver
    decision_log: DecisionLog
    review_policy: Callable[[Request], Awaitable[str]] | None
    is_loaded: Callable[[], bool]
    upstream: "Upstream | None"
    max_depth: int
    shadow: bool
    own_namespace: str
    sidecar_namespace: str
    trusts_notes: Callable[[], bool] = lambda: False
    """Whether a note in an object can only be from an earlier call of ours."""

    def _never_denies(self, route: Route) -> bool:
        """Shadow mode mutes our own policies. It must not let a review past an upstream that has not seen it."""
        return self.shadow and not route.forwards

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
            decision, review = await self._decide(call, request, body)
        except MalformedRequest as error:
            log.warning("malformed review", cause=str(error))
            self.decision_log.endpoints[route.name].add("malformed", monotonic() - arrived)
            if isinstance(error, UnreadableObject):
                return answer(find_uid(body), self._never_denies(route), str(error))
            return Page(400, f"{error}\n".encode())
        except LimitExceeded as limit:
            decision, review = "refused", self._refusal(route, request.uid if request else find_uid(body), limit)
        except asyncio.CancelledError:
            # A review is cancelled when its caller leaves, or when another namespace needs its memory.
            task = asyncio.current_task()
            if claim.refusal is None or task is None or task.uncancel():
                raise
            decision, review = "refused", self._refusal(route, request.uid if request else "", claim.refusal)
        except Exception:
            uid = request.uid if request else find_uid(body)
            log.exception("review failed", uid=uid)
            allowed = self._never_denies(route) or route.lane is FailurePolicy.IGNORE
            decision, review = "error", answer(uid, allowed, f"internal error in the webhook (request {uid})", code=500)
        finally:
            if claim.holding is not None:
                claim.stop_waiting()
        self.decision_log.endpoints[route.name].add(decision, monotonic() - arrived)
        return review

    def _refusal(self, route: Route, uid: str, limit: LimitExceeded) -> bytes:
        # Its traceback would keep the body alive until the next collection.
        limit.__traceback__ = None
        self.decision_log.refused(uid, limit)
        return answer(uid, self._never_denies(route), str(limit), code=limit.code)

    async def _decide(self, call: ReviewCall, request: Request, body: bytes) -> Answered:
        route, arrived = call.route, call.arrived
        phase, deadline = route.phase, arrived + route.budget
        if phase is None:
            assert self.review_policy is not None
            call.claim.wait()
            return self._plain_verdict(route, request, await self.review_policy(request))
        if route.edit_note is not None:
            return "skipped", answer(request.uid, True, patch=diff(request.object, route.edit_note(request.object)))
        if self.sidecar_namespace:
            if request.key[6] != self.sidecar_namespace:
                return self._plain_verdict(route, request, _outside(request, self.sidecar_namespace))
            steps = self.plan(phase, request, route.lane)
        else:
            steps = () if left_out(request, self.own_namespace) else self.plan(phase, request, route.lane)
        if route.converted:
            asked = text_at(request.raw, "requestResource", "version")
            steps = steps_of_call(steps, request.shape, asked, [asked])

        results: Sequence[Result] = ()
        mutated = request.object
        if steps:
            if request.received - arrived > route.budget / 2:
                # Rules that began this late might run out of time, and under `failurePolicy: Ignore` that admits.
                if any(step.rule.may_deny for step in steps):
                    raise LimitExceeded("overload", "the webhook has more reviews than it can decide; try again", 429)
                steps = ()
            elif phase is Phase.VALIDATE:
                if not route.forwards:
                    hide_note(request)
                results = await self.driver.validate(steps, request, deadline, call.claim)
            elif self.trusts_notes():
                results, mutated = await mutate_once(
                    lambda own, given: self.driver.mutate(own, given, deadline, call.claim), steps, request, route.lane
                )
            else:
                results, mutated = await self.driver.mutate(steps, request, deadline, call.claim)
        if results or mutated is not request.object or route.forwards or self.decision_log.logs_all:
            return await self._conclude(call, request, body, deadline, results, mutated)
        return "allowed" if steps else "skipped", plain_admission(request.uid)

    async def _conclude(
        self, call: ReviewCall, request: Request, body: bytes, deadline: float, results: Sequence[Result], mutated: Json
    ) -> Answered:
        route, claim = call.route, call.claim
        if (length := sum([len(result.outcome.message) for result in results if result.denies])) > UNCOUNTED:
            claim.take(length * _DENIAL_GROWTH)
        verdict = decide(request, results)
        patch = diff(request.object, mutated) if verdict.allowed and mutated is not request.object else []
        decision = "denied" if not verdict.allowed else "patched" if patch else "allowed"
        self.decision_log.decided(request, decision, results)
        if self.shadow:
            verdict, patch, mutated = decide(request, []), [], request.object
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
        assert route.phase is not None and self.upstream is not None
        forwarded = await self.upstream.forward(
            route.phase,
            route.rest,
            body,
            request,
            deadline,
            claim,
            mutated=mutated,
            warnings=verdict.warnings,
            audit_annotations=verdict.audit_annotations,
        )
        return decision if forwarded.allowed else "denied", forwarded.body

    def _plain_verdict(self, route: Route, request: Request, denial: str) -> Answered:
        decision = "denied" if denial else "allowed"
        self.decision_log.decided(request, decision, (), denial)
        return decision, answer(request.uid, self._never_denies(route) or not denial, denial)


def _outside(request: Request, namespace: str) -> str:
    place = f'namespace "{request.namespace}"' if request.key[6] else "a cluster-scoped object"
    return f'this webhook serves only namespace "{namespace}", and the review is for {place}'
