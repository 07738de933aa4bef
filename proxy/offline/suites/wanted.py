"""Whether what a rule wants written is what a row of a test file expects."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from proxy.model.result import Outcome, Result, Status
from proxy.model.rule import Phase, Rule
from proxy.model.writes import NOTHING_WANTED, TargetChange, Wanted
from proxy.offline.evaluator import Evaluation
from proxy.offline.input_files import InputFiles
from proxy.offline.requests import Identity, Subject
from proxy.offline.suites.comparison import Unmet, canonical, difference, fits
from proxy.offline.suites.file import Expectation
from proxy.policy.writes.objects import without_ownership
from proxy.values.json import Json, map_at

_SET_BY_SERVER = ("uid", "resourceVersion", "creationTimestamp", "generation", "managedFields")


def _wanted_by(result: Result) -> Wanted:
    return result.outcome.wanted or NOTHING_WANTED


def _identity(value: Json) -> Identity:
    return Subject.from_file(value).identity


class WantedChecker:
    """Each method raises Unmet if the row does not hold."""

    def __init__(self, evaluations: Sequence[Evaluation], inputs: InputFiles) -> None:
        self._results = [result for each in evaluations for result in each.results if result.rule.facts.writes]
        changes = [change for result in self._results for change in _wanted_by(result).changes]
        self._targets = {each.subject.identity for each in evaluations if each.subject.is_target}
        self._targets |= {_identity(change.stored) for change in changes}
        self._inputs = inputs

    def judge_deletion(self, expected: Expectation, results: Iterable[Result]) -> None:
        """Kyverno's word for an object that stays is `fail`. Ours is `skip`, and a row may use either."""
        for outcome in [result.outcome for result in results] or [Outcome(Status.SKIP, "it is not selected")]:
            got = outcome.status.value
            if got != expected.result and (got, expected.result) != ("skip", "fail"):
                raise Unmet(f"Want {expected.result}, got {got}", outcome.message)

    def judge_targets(self, expected: Expectation, rules: Sequence[Rule]) -> bool:
        """False if the row names no target, and so a trigger."""
        if not (expected.resource.name and any(rule.phase is Phase.MUTATE_EXISTING for rule in rules)):
            return False
        named = sorted(
            each for each in self._targets if each.name == expected.resource.name and fits(each, expected.resource)
        )
        results = [result for result in self._results if result.rule in rules]
        errors = [result.outcome.message for result in results if result.outcome.status is Status.ERROR]
        for target in named:
            changes = [each for result in results for each in _wanted_by(result).changes]
            changes = [each for each in changes if _identity(each.stored) == target]
            got = "pass" if changes else "error" if errors else "skip"
            if got != expected.result:
                raise Unmet(f"Want {expected.result}, got {got}", errors[0] if errors else "")
            self._compare_changes(changes, expected.patched_file)
        return bool(named)

    def judge_trigger(self, expected: Expectation, result: Result) -> None:
        outcome, wanted = result.outcome, _wanted_by(result)
        if outcome.status.value != expected.result:
            raise Unmet(f"Want {expected.result}, got {outcome.status.value}", outcome.message)
        self._compare_changes(wanted.changes, expected.patched_file)
        if expected.generated_file is not None and outcome.status is Status.PASS:
            self._compare([each.value for each in wanted.objects], expected.generated_file, generated=True)
            self._check_all_made(expected.generated_file)

    def _compare_changes(self, changes: Sequence[TargetChange], path: Path | None) -> None:
        if path is not None:
            self._compare([each.changed for each in changes], path, generated=False)

    def _compare(self, values: Iterable[Json], path: Path, *, generated: bool) -> None:
        for value in values:
            identity = _identity(value)
            versions = [each for each in self._read(path) if _identity(each) == identity]
            if not versions:
                raise Unmet("Not found", f"{path} does not hold {identity}")
            output, *versions = (_as_generated(each) if generated else each for each in (value, *versions))
            output = Subject.from_file(output).value
            if canonical(output) not in map(canonical, versions):
                message = f"the output for {identity} is not as expected"
                raise Unmet("Resource diff", message, difference(versions[0], output, path))

    def _check_all_made(self, path: Path) -> None:
        """Several rows may share a file, so any rule may make an object of it, for any trigger."""
        made = {_identity(each.value) for result in self._results for each in _wanted_by(result).objects}
        for identity in map(_identity, self._read(path)):
            if identity not in made:
                raise Unmet("Not generated", f"{path} holds {identity}, which no rule generates")

    def _read(self, path: Path) -> Iterator[Json]:
        return (Subject.from_file(each).value for each in self._inputs.resources([path]))


def _as_generated(value: Json) -> Json:
    """A file may have been saved from a cluster, where the object has gained labels and metadata."""
    metadata = {key: item for key, item in map_at(value, "metadata").items() if key not in _SET_BY_SERVER}
    return {**value, "metadata": metadata | {"labels": without_ownership(value)}}
