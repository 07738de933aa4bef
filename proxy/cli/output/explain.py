"""`apply --explain`: what each rule did with an object, from the trace of its real run."""

from proxy.cli.output.apply import message_of
from proxy.cli.output.terminal import Terminal
from proxy.model.result import Result
from proxy.model.rule import Rule
from proxy.model.scope import Scope
from proxy.offline.evaluator import Evaluation, Evaluator, changes_trigger
from proxy.offline.file_lookups import LiveSource
from proxy.offline.mock_inputs import MockInputs
from proxy.offline.requests import Subject
from proxy.policy.load import Bundle


class Explainer(Evaluator):
    def __init__(self, bundle: Bundle, mocks: MockInputs, live: LiveSource | None, terminal: Terminal) -> None:
        super().__init__(bundle, mocks, live=live, explain=True)
        self._terminal = terminal
        self._rules = [rule for policy in bundle.policies for rule in policy.all_rules]
        self._runs: dict[Rule, tuple[list[str], float]] = {}
        self.host.after_rule = self._record

    def _record(self, scope: Scope, seconds: float) -> None:
        """A rule that waited for a lookup runs again. Its last trace is the whole one."""
        rule = scope.rule
        if rule.facts.pins_images:
            return  # Its validating twin tells the same.
        if rule.generated_from is None or rule.match.covers(scope.request.shape):
            self._runs[rule] = scope.trace, seconds + self._runs.get(rule, ([], 0.0))[1]

    def evaluate(self, subject: Subject) -> Evaluation:
        if subject.is_target:
            return super().evaluate(subject)
        self._runs.clear()
        evaluation = super().evaluate(subject)
        results: dict[Rule, Result] = {result.rule: result for result in evaluation.results}
        terminal = self._terminal
        terminal.line(str(subject.identity))
        for rule, (trace, seconds) in self._runs.items():
            result = results.get(rule)
            status = result.outcome.status.value if result else "no result"
            terminal.line(f"  {rule.title}: {status} ({seconds * 1000:.3f} ms)", status)
            for line in trace:
                terminal.lines(line, "    ")
            if result and result.outcome.message:
                terminal.lines(f"message: {message_of(result)}", "    ")
        for rule in self._rules:
            if (
                rule not in self._runs
                and rule.generated_from is None
                and not rule.facts.pins_images
                and not changes_trigger(rule)
            ):
                why = "an earlier rule applied (applyRules: One)" if rule.policy.apply_one else "only finalizers go"
                terminal.line(f"  {rule.title}: not run, since {why}")
        terminal.line()
        return evaluation
