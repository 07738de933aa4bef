"""Running one test file."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from pathlib import Path
from time import monotonic
from typing import NamedTuple

from proxy.documents.fields import Field
from proxy.documents.files import Document, InputError
from proxy.model.rule import Policy
from proxy.offline.evaluator import Evaluation, Evaluator
from proxy.offline.file_lookups import LiveSource
from proxy.offline.input_files import InputFiles, fields_of
from proxy.offline.load_policies import load_policies
from proxy.offline.requests import Identity
from proxy.offline.suites.expectations import ExpectationChecker, Judgement
from proxy.offline.suites.file import read_suite
from proxy.policy.options import CompileOptions
from proxy.values.json import EMPTY, text_at
from proxy.values.wildcard import matches


class Row(NamedTuple):
    policy: str
    rule: str
    resource: str
    judgement: Judgement
    where: str = ""
    """The file and line of a row that failed."""


class SuiteResult(NamedTuple):
    path: Path
    rows: list[Row]
    notes: list[str]
    seconds: float

    @property
    def failures(self) -> list[Row]:
        return [row for row in self.rows if not row.judgement.passed]


class SuiteRunner:
    def __init__(self, inputs: InputFiles, options: CompileOptions, selector: Mapping[str, str] = EMPTY) -> None:
        """`selector` has wildcards for `policy`, `rule` and `resource`."""
        self._inputs = inputs
        self._options = options._replace(offline=True)
        self._selector = selector
        self.registry: LiveSource | None = None

    def run(self, path: Path) -> SuiteResult:
        """A file that cannot be used counts as one failed test."""
        started = monotonic()
        rows: list[Row] = []
        notes: list[str] = []
        try:
            for document in self._inputs.documents([path]) or [Document(None, str(path))]:
                rows += self._rows(document, notes)
        except InputError as error:
            rows.append(Row("", "", "", Judgement(False, "Invalid test", str(error)), str(path)))
        return SuiteResult(path, rows, notes, monotonic() - started)

    def _rows(self, document: Document, notes: list[str]) -> Iterator[Row]:
        suite = read_suite(document, self._inputs)
        expectations = [each for each in suite.expectations if self._selects(each.policy, each.rule, each.resource)]
        if not (expectations or suite.checks):
            return
        bundle = load_policies(suite.policies, self._options._replace(given_names=suite.mocks.names()))
        notes += (*suite.notes, *map(str, bundle.findings))
        evaluator = Evaluator(bundle, suite.mocks, order=_as_listed(bundle.policies, suite.policies))
        evaluator.host.registry = self.registry

        @cache
        def evaluations(operation: str) -> list[Evaluation]:
            evaluator.operation = operation
            return [evaluator.evaluate(subject) for subject in suite.subjects]

        checker = cache(lambda operation: ExpectationChecker(bundle, evaluations(operation), self._inputs))
        for expected in expectations:
            judgement = checker(expected.operation).judge(expected)
            where = "" if judgement.passed else document.where(expected.path)
            yield Row(expected.policy, expected.rule, str(expected.resource), judgement, where)
        for field in suite.checks:
            yield from self._check_rows(document, field, evaluations(""))

    def _check_rows(self, document: Document, field: Field, evaluations: Sequence[Evaluation]) -> Iterator[Row]:
        from proxy.offline.suites.assertion_trees import AssertionCheck

        with fields_of(document):
            check = AssertionCheck(field)
        found = list(check.run(evaluations))
        if not found:
            judgement = Judgement(False, "Not found", "the check matches no result")
            yield Row("", "", "", judgement, document.where(field.path))
        for evaluation, result, judgement in found:
            policy, identity = result.rule.policy.key, evaluation.subject.identity
            if self._selects(policy, result.rule.name, identity):
                where = "" if judgement.passed else document.where(field.path)
                yield Row(policy, result.rule.name, str(identity), judgement, where)

    def _selects(self, policy: str, rule: str, resource: Identity) -> bool:
        names = {
            "policy": (policy, policy.rpartition("/")[2]),
            "rule": (rule,),
            "resource": (resource.name, f"{resource.namespace}/{resource.name}"),
        }
        return all(any(matches(pattern, name) for name in names[key]) for key, pattern in self._selector.items())


def _as_listed(policies: Sequence[Policy], documents: Sequence[Document]) -> list[Policy]:
    """Patched resources in test files assume that each policy sees the output of those listed before it."""
    places: dict[tuple[str, str], int] = {}
    for place, document in enumerate(documents):
        places.setdefault((text_at(document.value, "kind"), text_at(document.value, "metadata", "name")), place)
    return sorted(policies, key=lambda policy: places.get((policy.kind, policy.name), 0))
