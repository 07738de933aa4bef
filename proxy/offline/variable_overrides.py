"""Handing the given values to each rule just before it runs."""

from collections.abc import Iterator, Mapping

from proxy.model.rule import Policy, Rule
from proxy.model.scope import Scope
from proxy.offline.mock_inputs import MockInputs, Variables, nested, overlay
from proxy.values.json import MISSING, Json, map_at


class _PerElement(Mapping[str, Json]):
    """Variables of which some differ for each element of the innermost `foreach`."""

    def __init__(self, fixed: Variables, lists: dict[str, list[Json]], scope: Scope) -> None:
        self._fixed = fixed
        self._lists = lists
        self._scope = scope

    def _current(self) -> Variables:
        elements = self._scope.run.elements
        index = elements[-1].index if elements else 0
        values = {key: values[index] for key, values in self._lists.items() if index < len(values)}
        current: Variables = overlay(self._fixed, nested(values))
        return current

    def __getitem__(self, name: str) -> Json:
        return self._current()[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._current())

    def __len__(self) -> int:
        return len(self._current())


class VariableOverrides:
    def __init__(self, mocks: MockInputs, *, can_look_up: bool) -> None:
        self._mocks = mocks
        self._can_look_up = can_look_up
        self._absent: dict[Policy, Variables] = {}
        self.variables: Variables = {}
        """Those of the resource and the policy that are being evaluated."""

    def apply(self, scope: Scope) -> None:
        rule, mocks = scope.rule, self._mocks
        variables = self.variables
        if own := _for_rule(mocks.by_rule, rule):
            variables = overlay(variables, own)
        if absent := self._absent_lookups(rule.policy):
            variables = {**absent, **variables}
        if "request" in variables or mocks.by_rule:
            scope.replace_request_value(_request_value(scope, self.variables, own or {}))
            variables = {name: value for name, value in variables.items() if name != "request"}
        lists = _for_rule(mocks.by_element, rule)
        scope.preset(_PerElement(variables, lists, scope) if lists else variables)

    def _absent_lookups(self, policy: Policy) -> Variables:
        """With nothing to read from, a lookup is a variable that does not exist, and `||` can stand in for it."""
        if policy not in self._absent:
            rules = () if self._can_look_up else policy.all_rules
            names = (name.partition(".")[0] for rule in rules for name in rule.facts.lookup_names)
            self._absent[policy] = dict.fromkeys(names, MISSING)
        return self._absent[policy]


def _for_rule(table: Mapping[tuple[str, str], Variables], rule: Rule) -> Variables | None:
    if table:
        for policy in (rule.policy.key, rule.policy.name):
            for name in (rule.name, rule.generated_from):
                if name is not None and (policy, name) in table:
                    return table[policy, name]
    return None


def _request_value(scope: Scope, shared: Variables, own: Variables) -> Json:
    raw = scope.request.raw
    # The request was built with the shared values for its objects, and a mutation may have changed them since.
    given = {
        key: value
        for key, value in map_at(shared, "request").items()
        if key not in ("object", "oldObject") or raw.get(key) is None
    }
    return overlay(overlay({**raw, "object": scope.object}, given), dict(map_at(own, "request")))
