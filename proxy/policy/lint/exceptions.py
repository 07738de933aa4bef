"""Exceptions, held against the policies that are checked with them."""

from collections.abc import Iterable, Iterator

from proxy.model.rule import Policy
from proxy.policy.exception_targets import missing_rules
from proxy.policy.kind_registry import CLASSIC_POLICY_KINDS
from proxy.policy.lint.notebook import Mistake, Topic
from proxy.values.json import Json, list_at, text_at


class ExceptionCheck:
    def __init__(self, policies: Iterable[Policy]) -> None:
        self._classic: dict[str, list[Policy]] = {}
        for policy in policies:
            if policy.kind in CLASSIC_POLICY_KINDS:
                self._classic.setdefault(policy.key, []).append(policy)

    def mistakes(self, document: Json) -> Iterator[Mistake]:
        """An exception's policy may be kept elsewhere, so only the rules of one that is here can be missed."""
        for index, item in enumerate(list_at(document, "spec", "exceptions")):
            if namesakes := self._classic.get(text_at(item, "policyName")):
                for text in missing_rules(document, item, namesakes):
                    yield Mistake(Topic.EXCEPTION, ("spec", "exceptions", index), text)
