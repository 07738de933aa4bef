"""From one stored object to its results."""

from collections.abc import Iterable
from functools import partial
from time import time
from typing import Final, NamedTuple

from proxy.findings.admitted import AdmittedFinding
from proxy.model.request import Request
from proxy.model.result import Action, Outcome, Result, Status
from proxy.model.rule import Phase
from proxy.policy.scan_facts import scan_facts
from proxy.review.reviewer import Reviewer
from proxy.review.routing import Delivery, Jurisdiction
from proxy.review.runner import OFFLINE, Runner
from proxy.review.stored import creation_request
from proxy.scan.rule_book import RuleBook
from proxy.values.json import Json, text_at

_VALIDATION: Final = Delivery(Phase.VALIDATE)
_MUTATION: Final = Delivery(Phase.MUTATE)
_NOBODY: Final = {"username": "", "groups": []}
"""What match conditions see of the requester."""
_NOT_APPLIED: Final = Outcome(Status.FAIL, "mutation is not applied")


class Replayed(NamedTuple):
    """A finding of admission, and what its rule says of the object as it now is."""

    finding: AdmittedFinding
    result: Result


class Judge:
    def __init__(self, book: RuleBook, runner: Runner, jurisdiction: Jurisdiction) -> None:
        self.book = book
        self._runner = runner
        self._jurisdiction = jurisdiction
        self._reviewer = Reviewer(lambda: book.snapshot, runner, OFFLINE, jurisdiction)

    async def scan(self, value: Json, plural: str) -> list[Result]:
        request = _steady_request(value, plural)
        request.raw["userInfo"] = _NOBODY
        results = list((await self._reviewer.review(request, _VALIDATION)).results)
        if self.book.has_mutations:
            for result in (await self._reviewer.review(request, _MUTATION)).results:
                results.append(result._replace(outcome=_not_applied(result.outcome, value)))
        return results

    async def replay(self, value: Json, plural: str, findings: Iterable[AdmittedFinding]) -> list[Replayed]:
        """Runs each finding's rule as if the same requester wrote the object now. A rule that is gone gives nothing."""
        replayed = []
        for finding in findings:
            if policy := self.book.policy(finding.policy_kind, finding.policy):
                reviewer = Reviewer(partial(self.book.snapshot_of, policy), self._runner, OFFLINE, self._jurisdiction)
                review = await reviewer.review(_request_of(finding, value, plural), _VALIDATION)
                result = next((each for each in review.results if each.rule.name == finding.rule), None)
                if finding.result and not (result and result.outcome.exceptions):
                    result = self._as_told(finding)
                elif result and result.outcome.excused:
                    result = result._replace(outcome=result.outcome._replace(status=Status.FAIL))
                if result:
                    replayed.append(Replayed(finding, result))
        return replayed

    def _as_told(self, finding: AdmittedFinding) -> Result | None:
        """The old object is gone, so a rule that compared with it stands until its policy changes."""
        policy = self.book.policy(finding.policy_kind, finding.policy)
        if policy is None or scan_facts(policy).digest != finding.policy_digest:
            return None
        rule = next((rule for rule in policy.rules if rule.name == finding.rule), None)
        status = Status.ERROR if finding.result == Status.ERROR else Status.FAIL
        return Result(rule, Outcome(status, finding.message, misfit=True), Action.AUDIT) if rule else None


def _steady_request(value: Json, plural: str) -> Request:
    """`random` gives the same for an object each time, or every pass would rewrite its report."""
    request = creation_request(value, plural)
    request.resume(text_at(value, "metadata", "uid"), time())
    return request


def _request_of(finding: AdmittedFinding, value: Json, plural: str) -> Request:
    fields: dict[str, Json] = {"userInfo": {"username": finding.user, "groups": finding.groups.splitlines()}}
    if finding.operation == "UPDATE":
        fields |= {"operation": "UPDATE", "oldObject": value}
    return _steady_request(value, plural).changed(fields)


def _not_applied(outcome: Outcome, value: Json) -> Outcome:
    """A mutation that would change a stored object has not been applied to it."""
    if outcome.patched is not None and outcome.patched != value:
        return _NOT_APPLIED
    is_done = outcome.status is Status.PASS or (outcome.status is Status.SKIP and not outcome.exceptions)
    return Outcome(Status.PASS) if is_done else outcome
