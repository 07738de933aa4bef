"""Whether what happened is what a row of a test file expects."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Final

from proxy.documents.fields import Fault
from proxy.model.result import Result
from proxy.model.rule import Phase, Policy, Rule
from proxy.offline.evaluator import Evaluation
from proxy.offline.input_files import InputFiles
from proxy.offline.requests import Identity, Subject
from proxy.offline.suites.comparison import Judgement as Judgement
from proxy.offline.suites.comparison import Unmet, canonical, difference, fits
from proxy.offline.suites.file import Expectation
from proxy.policy.load import Bundle
from proxy.review.report import result_word
from proxy.values.json import Json, text_at
from proxy.values.suggest import suggestion

if TYPE_CHECKING:
    from proxy.offline.suites.wanted import WantedChecker
    from proxy.policy.load import Finding

OK: Final = "Ok"
_OTHER_ORDER: Final = "differs only in the order of list items: Kyverno moves the items that it patches, and we do not"


def written_name(rule: str) -> str:
    """The name of the rule that an autogen rule is made from."""
    return rule.removeprefix("autogen-cronjob-").removeprefix("autogen-")


class ExpectationChecker:
    def __init__(self, bundle: Bundle, evaluations: Sequence[Evaluation], inputs: InputFiles) -> None:
        self._bundle = bundle
        self._with_targets = evaluations
        self._evaluations = evaluations = [each for each in evaluations if not each.subject.is_target]
        self._inputs = inputs
        self._patched_files: dict[Path, dict[Identity, list[Json]]] = {}
        self._by_name: dict[str, list[Evaluation]] = {}
        for evaluation in evaluations:
            self._by_name.setdefault(evaluation.subject.identity.name.rpartition("/")[2], []).append(evaluation)

    @cached_property
    def _wanted(self) -> "WantedChecker":
        from proxy.offline.suites.wanted import WantedChecker  # Few policies write.

        return WantedChecker(self._with_targets, self._inputs)

    def judge(self, expected: Expectation) -> Judgement:
        try:
            policies = self._policies(expected)
            writing = [rule for each in policies for rule in each.write_rules if _is_named(rule, expected.rule)]
            if writing and self._wanted.judge_targets(expected, writing):
                return Judgement(True, OK)
            evaluations = self._subjects(expected.resource)
            found = [
                (evaluation, result)
                for evaluation in evaluations
                for result in evaluation.results
                if result.rule.policy in policies and _is_named(result.rule, expected.rule)
            ]
            if writing and writing[0].phase is Phase.DELETE:
                self._wanted.judge_deletion(expected, [result for _, result in found])
                return Judgement(True, OK)
            if not found:
                if expected.result != "skip":
                    raise Unmet(f"Want {expected.result}, got no result", "the rule did not match, or was excluded")
                return Judgement(True, "Excluded")
            for evaluation, result in found:
                self._compare(expected, evaluation, result)
            _, first = found[0]
            return Judgement(True, OK, first.outcome.message)
        except Unmet as mismatch:
            return mismatch.judgement

    def _policies(self, expected: Expectation) -> list[Policy]:
        """Those that the row names, once its rule is known to exist and to have loaded."""
        known = self._bundle.policies
        policies = [each for each in known if expected.policy in (each.key, each.name, f"default/{each.key}")]
        policies = [each for each in policies if each.kind.endswith(expected.policy_kind)] or policies
        if expected.result != "error" or not policies:
            for finding in self._bundle.findings:
                if _stops(finding, expected):
                    reason = "Not supported" if finding.problem.fault is Fault.UNSUPPORTED else "Invalid policy"
                    raise Unmet(reason, str(finding))
        if not policies:
            raise _not_found("policy", expected.policy, (each.key for each in known))
        written = [name for each in policies for name in each.rule_names]
        names = {*written, *(rule.name for each in policies for rule in each.all_rules)}
        if written and expected.rule and "" not in names and not {expected.rule, written_name(expected.rule)} & names:
            raise _not_found("rule", expected.rule, names)
        return policies

    def _subjects(self, wanted: Identity) -> list[Evaluation]:
        candidates = self._by_name.get(wanted.name, []) if wanted.name else self._evaluations
        found = [each for each in candidates if fits(each.subject.identity, wanted)]
        if found:
            return found
        if candidates:
            others = ", ".join(str(each.subject.identity) for each in candidates[:3])
            raise Unmet("Not found", f'there is no resource "{wanted}", but there is {others}')
        raise _not_found("resource", wanted.name or wanted.kind, self._by_name)

    def _compare(self, expected: Expectation, evaluation: Evaluation, result: Result) -> None:
        if result.rule.facts.writes:
            self._wanted.judge_trigger(expected, result)
            return
        got, message = result_word(result), result.outcome.message
        path = expected.patched_file
        if path is None:
            if got != expected.result:
                raise Unmet(f"Want {expected.result}, got {got}", message)
            return
        output = evaluation.subject._replace(value=evaluation.outputs[result.rule.policy])
        if output.identity.kind:
            output = Subject.from_file(output.value)
            versions = self._patched(path).get(output.identity, [])
        else:
            versions = [self._inputs.single(path).value]
        same = canonical(output.value) in map(canonical, versions)
        if expected.result == "fail" and result.rule.phase is Phase.MUTATE:
            if same:
                raise Unmet("Want fail, got the patched resource", f"the output is as in {path}")
            return
        diff = difference(versions[0], output.value, path) if versions and not same else ""
        if got != expected.result:
            raise Unmet(f"Want {expected.result}, got {got}", message, diff)
        if not versions:
            raise Unmet("Not found", f"{path} does not hold {output.identity}")
        if not same:
            moved = canonical(_sorted_lists(versions[0])) == canonical(_sorted_lists(output.value))
            fault = _OTHER_ORDER if moved else "is not as expected"
            raise Unmet("Resource diff", f"the output for {output.identity} {fault}", diff)

    def _patched(self, path: Path) -> dict[Identity, list[Json]]:
        if path not in self._patched_files:
            found: dict[Identity, list[Json]] = {}
            for subject in map(Subject.from_file, self._inputs.resources([path])):
                found.setdefault(subject.identity, []).append(subject.value)
            self._patched_files[path] = found
        return self._patched_files[path]


def _stops(finding: "Finding", expected: Expectation) -> bool:
    if text_at(finding.document.value, "metadata", "name") != expected.policy.rpartition("/")[2]:
        return False
    rule = finding.problem.rule
    return not (rule and expected.rule) or rule in (expected.rule, written_name(expected.rule))


def _not_found(noun: str, name: str, known: Iterable[str]) -> Unmet:
    return Unmet("Not found", f'there is no {noun} "{name}"{suggestion(name, known)}')


def _is_named(rule: Rule, name: str) -> bool:
    return not (name and rule.name) or name in (rule.name, rule.generated_from)


def _sorted_lists(value: Json) -> Json:
    if type(value) is dict:
        return {key: _sorted_lists(item) for key, item in value.items()}
    return sorted(map(_sorted_lists, value), key=canonical) if type(value) is list else value
