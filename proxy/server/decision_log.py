"""What is logged and counted of each decision."""

import json
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Final

import orjson
import structlog

from proxy.model.request import Request
from proxy.model.result import Action, Result, Status
from proxy.review.allowance import LimitExceeded
from proxy.server.review_metrics import Count, ReviewCounts
from proxy.telemetry.logs import LONGEST_TEXT

_MOST_KEPT_ENTRIES: Final = 512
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
        # Under Audit, a review may fail dozens of rules, and the next fails most of them in the same words.
        self._entry = lru_cache(maxsize=_MOST_KEPT_ENTRIES)(self._make_entry)

    def decided(self, request: Request, decision: str, results: Sequence[Result], message: str = "") -> None:
        rules, erred, recorded, entry_of = [], False, [], self._entry
        for result in results:
            rule, outcome = result.rule, result.outcome
            status, excused = outcome.status, False
            if status is _FAIL:
                pass
            elif status is _ERROR:
                erred = True
                self._counts.timeouts += outcome.timed_out
            elif outcome.excused:
                status, excused = _FAIL, True
                result = Result(rule, outcome._replace(status=_FAIL), Action.AUDIT)
            else:
                if outcome.exceptions:
                    self._counts.add_exceptions(outcome.exceptions)
                    recorded.append(result)
                continue
            policy, text, cause = rule.policy, outcome.message[:LONGEST_TEXT], outcome.cause[:LONGEST_TEXT]
            entry, count = entry_of(policy.namespace, policy.name, rule.name, status, text, cause, excused)
            count.value += 1
            rules.append(entry)
            recorded.append(result)
        if recorded and self._on_violation is not None:
            self._on_violation(request, recorded)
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

    def _make_entry(
        self, namespace: str, policy: str, rule: str, status: Status, message: str, cause: str, excused: bool
    ) -> tuple[orjson.Fragment, Count]:
        """One item of a line's `rules`, and the series that counts it."""
        key = f"{namespace}/{policy}" if namespace else policy
        entry: dict[str, str | bool] = {"policy": key, "rule": rule, "result": str(status), "message": message}
        if cause:
            entry["cause"] = cause
        if excused:
            entry["excused"] = True
        return orjson.Fragment(_written(entry)), self._counts.of_results(namespace, policy, rule, status)

    def refused(self, uid: str, limit: LimitExceeded) -> None:
        self._counts.limits[limit.setting] += 1
        self._log.warning("refused", uid=uid[:LONGEST_TEXT], limit=limit.setting, message=str(limit))


def _written(entry: dict[str, str | bool]) -> bytes:
    try:
        return orjson.dumps(entry)
    except orjson.JSONEncodeError:
        return json.dumps(entry).encode()  # A cause may name a file whose name is not UTF-8.
