"""What is logged and counted of each decision."""

from collections.abc import Callable, Sequence
from typing import Final

import structlog

from proxy.model.request import Request
from proxy.model.result import Action, Result, Status
from proxy.review.allowance import LimitExceeded
from proxy.server.review_metrics import ReviewCounts

LONGEST_TEXT: Final = 1000
"""Of a message or a name in a log line. A requester can make either very long."""
# Reading an enum's member is slow, and every result asks.
_ERROR: Final = Status.ERROR
_FAIL: Final = Status.FAIL


class DecisionLog:
    def __init__(
        self,
        counts: ReviewCounts,
        *,
        logs_all: bool,
        shadow: bool,
        on_violation: Callable[[Request, Sequence[Result]], None] | None = None,
    ) -> None:
        self.endpoints = counts.endpoints
        self.logs_all = logs_all
        self._on_violation = on_violation
        self._counts = counts
        self._shadow = shadow
        self._log = structlog.get_logger().bind(**({"shadow": True} if shadow else {}))

    def decided(self, request: Request, decision: str, results: Sequence[Result], message: str = "") -> None:
        rules, erred, unwanted, excepted = [], False, [], []
        for result in results:
            rule, outcome = result.rule, result.outcome
            if outcome.status is _FAIL:
                word = "fail"
            elif outcome.status is _ERROR:
                word, erred = "error", True
            elif outcome.excused:
                word, outcome = "fail", outcome._replace(status=_FAIL)
                result = Result(rule, outcome, Action.AUDIT)
            else:
                if outcome.exceptions:
                    self._counts.add_exceptions(outcome.exceptions)
                    excepted.append(result)
                continue
            policy = rule.policy
            entry: dict[str, str | bool] = {
                "policy": policy.key if policy.namespace else policy.name,  # The property is a call.
                "rule": rule.name,
                "result": word,
                "message": outcome.message[:LONGEST_TEXT],
            }
            if outcome.cause:
                entry["cause"] = outcome.cause[:LONGEST_TEXT]
            if outcome.excused:
                entry["excused"] = True
            rules.append(entry)
            unwanted.append(result)
        if unwanted:
            self._counts.add_results(unwanted)
        if self._on_violation is not None and (unwanted or excepted):
            self._on_violation(request, unwanted + excepted)
        notable = bool(rules) or decision == "denied" or (decision == "patched" and self._shadow)
        if notable or self.logs_all:
            write = self._log.warning if erred else self._log.info if notable else self._log.debug
            write(
                decision,
                uid=request.uid[:LONGEST_TEXT],
                operation=request.operation,
                kind=request.kind[:LONGEST_TEXT],
                namespace=request.namespace[:LONGEST_TEXT],
                name=request.name[:LONGEST_TEXT],
                user=request.username[:LONGEST_TEXT],
                dry_run=request.dry_run,
                **({"message": message[:LONGEST_TEXT]} if message else {"rules": rules}),
            )

    def refused(self, uid: str, limit: LimitExceeded) -> None:
        self._counts.limits[limit.setting] += 1
        self._log.warning("refused", uid=uid[:LONGEST_TEXT], limit=limit.setting, message=str(limit))
