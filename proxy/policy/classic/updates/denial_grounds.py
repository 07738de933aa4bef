"""The values for which the conditions of a `deny` hold."""

from collections.abc import Iterator
from typing import Final, NamedTuple

from proxy.documents.fields import Field
from proxy.lang.template.variables import Names
from proxy.model.errors import EvaluationError, LookupFailed
from proxy.model.scope import Scope
from proxy.policy.classic.updates.origins import Origins, Provenance
from proxy.policy.classic.updates.tallies import compile_tallies
from proxy.rules.conditions.compiler import Condition, Conditions
from proxy.rules.conditions.sets import SET_OPERATORS, Members, Wildcards, set_operator
from proxy.rules.places import Places, digest
from proxy.values.json import Json, dig

_FINDS_MEMBERS: Final = ("AnyIn", "AllIn", "In")


class Ground(NamedTuple):
    """One thing that a condition objects to."""

    values: bytes
    origin: Provenance


class DenialGrounds:
    def __init__(self, field: Field, names: Names, origins: Origins) -> None:
        conditions = Conditions(field, names)
        self._hold = conditions.compile(True, False)
        self._some = [_Comparison(condition, names, origins) for condition in conditions.some]
        self._every = [_Comparison(condition, names, origins) for condition in conditions.every]

    def find(self, scope: Scope, places: Places) -> Iterator[Ground]:
        """Nothing if the conditions do not hold. Otherwise at least one ground."""
        if not self._hold(scope):
            return
        rests_on_content = any(each.origin.content for each in self._every)
        for comparison in self._every:
            if comparison.origin.content or comparison.origin.write:
                yield from comparison.grounds(scope, places)
        if not self._some and not rests_on_content:
            yield Ground(b"", Provenance())
        for comparison in self._some:
            origin = comparison.origin
            try:
                if comparison.holds(scope) and (origin.content or origin.write or not rests_on_content):
                    yield from comparison.grounds(scope, places)
            except LookupFailed:
                raise
            except EvaluationError:
                # The verdict never reached this alternative, since an earlier one held.
                yield Ground(digest(comparison.name, "error", *comparison.inputs(scope, places)), origin)


class _Comparison:
    def __init__(self, condition: Condition, names: Names, origins: Origins) -> None:
        self._condition = condition
        self.name = digest(*condition.key.path)
        self._value_origin = origins.of_tree(condition.value.value)
        self.origin = origins.of_tree(condition.key.value) | self._value_origin
        self.holds = condition.holds
        self._tallies = [compile_tallies(each, names) for each in self.origin.expressions]

    def grounds(self, scope: Scope, places: Places) -> Iterator[Ground]:
        key, value = (read(scope) for read in self._condition.sides)
        parts = self._members(key, value, scope, places) if self._condition.operator in SET_OPERATORS else None
        for part in parts or [digest(places.fingerprint(key), places.fingerprint(value))]:
            yield Ground(digest(self.name, part), self.origin)
        # A verdict or a count, as `regex_match` and `divide` give, hides the values that were really compared.
        if type(key) in (bool, int, float) or (self._value_origin.content and type(value) in (bool, int, float)):
            yield Ground(digest(self.name, "inputs", *self.inputs(scope, places)), self.origin)
        if type(key) is bool or (type(key) is int and not self._value_origin.content):
            for index, tally in enumerate(self._tallies):
                yield from (Ground(digest(self.name, index, item), self.origin) for item in tally(places, scope))

    def inputs(self, scope: Scope, places: Places) -> Iterator[bytes]:
        """The scalars that the condition reads by a plain path."""
        for loop, keys in self.origin.inputs:
            value = dig(scope.object if loop is None else scope.run.elements[loop].value, *keys)
            yield places.fingerprint(None if type(value) in (dict, list) else value)

    def _members(self, key: Json, value: Json, scope: Scope, places: Places) -> list[bytes]:
        """The members that a set operator objects to. The others may come and go."""
        wildcards = self._condition.wildcards(value, scope)
        operate = set_operator(self._condition.operator, wildcards)
        searched = Members(value, wildcards) if type(value) is list else value
        size = len(value) if type(value) in (list, str) else 0
        scope.spend(size // 8)
        offending = []
        for item in scope.each(key) if type(key) is list else (key,):
            scope.spend(size // 64 if type(value) is str else 2)
            if type(key) is not list or operate([item], searched, scope):
                offending.append(item)
        parts = [places.fingerprint(item) for item in offending]
        if not parts or not self._value_origin.content:
            return parts
        if type(value) is not list:
            return [*parts, digest("in", places.fingerprint(value))]
        if self._condition.operator in _FINDS_MEMBERS:
            wanted, is_in = Members(offending, Wildcards()), set_operator("AnyIn", Wildcards())
            found = [item for item in scope.each(value) if is_in([item], wanted, scope)]
            return parts + [digest("in", places.fingerprint(item)) for item in found]
        # `keys()` asks only whether a field is there, which the other fields have no part in.
        if "keys" in self._value_origin.words:
            return parts
        return [*parts, digest("not in", *sorted(map(places.fingerprint, scope.each(value))))]
