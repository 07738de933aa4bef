"""Writes the functions that merge the maps of a patch. They ask for the schema only where a value needs it."""

import sys
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import Final, NamedTuple, TypeVar

from proxy.lang.codegen import MAX_DEPTH, Source
from proxy.lang.template.placeholders import has_variables
from proxy.model.errors import EvaluationError
from proxy.model.scope import Reader, Scope
from proxy.rules.patch.json_patch import same
from proxy.rules.patch.merge import values as plain
from proxy.rules.patch.merge.parts import (
    UNMET,
    UNMET_GLOBAL,
    ConditionAnchor,
    Directive,
    MapPatch,
    Member,
    Operand,
    Part,
    Passes,
)
from proxy.rules.patch.merge.values import Conflict, Merge
from proxy.rules.patch.schema import schema_of
from proxy.rules.patch.taint import read_for_patch
from proxy.values.json import EMPTY, MISSING, Json

Step = TypeVar("Step", ConditionAnchor, Member)

_PARAMETERS: Final = ("values", "schema", "scope", "current")
_FREE_STEPS: Final = 8
"""So few conditions and members take about one step of work."""
_STEPS_A_FUNCTION: Final = 24
"""While Python compiles a function, it takes about 30 KB for each."""
_LARGEST_WRITTEN_OUT: Final = 32
"""A plain subtree of more values is merged as data, since code takes far more memory."""


def patch_function(part: Part, written: Reader | None, compared: Reader | None) -> Callable[[Json, Scope], Json]:
    """The whole patch. The two readers give the start and the end of `Values`."""
    function = _MergeFunction("current", "scope", unmet="current")
    source = function.source
    source.line(
        f"values = {source.const(read_for_patch)}({source.const(written)}, scope)" if written else "values = ()"
    )
    if compared:
        source.line(f"values = (*values, *{source.const(compared)}(scope)[::-1])")
    source.line(f"schema = {source.const(schema_of)}(current)")
    merged = function.part(part, _Position("current"))
    if type(part) is not MapPatch:
        source.line(f"if {merged} is {source.const(MISSING)}: raise {source.const(_null_patch)}()")
    return function.finish(merged)


def merge_function(part: Part) -> Merge:
    """Its first argument is `Values`."""
    function = _MergeFunction(*_PARAMETERS)
    return function.finish(function.part(part, _Position("current")))


def edit_function(patch: MapPatch) -> Callable[..., Json]:
    """`merge_function` with one more argument: the keys that chose the item, which are not written."""
    function = _MergeFunction(*_PARAMETERS, "chosen_by")
    return function.finish(function.map(patch, _Position("current", is_map=True), "chosen_by"))


def item_function(written: Json) -> Merge:
    """Like `merge_value` for a plain item of a list, which is its first argument once it is filled in."""
    if not _is_small(written):
        return plain.merge_value
    if not has_variables(written):
        return plain.ConstantItem().merge
    return merge_function(Operand(written, ())) if _has_fixed_keys(written) else plain.merge_value


class _Position(NamedTuple):
    """Where the generated code stands in the object."""

    value: str
    path: tuple[str, ...] = ()
    """An expression for each key, from the value that the function was given."""
    is_map: bool = False


class _MergeFunction:
    """A condition that is unmet returns at once. A conflict waits until the end, as it counts only if all hold."""

    def __init__(self, *parameters: str, unmet: str = "") -> None:
        self.source = Source(*parameters)
        self._line, self._block, self._assign = self.source.line, self.source.block, self.source.assign
        self._const = self.source.const
        self._unmet = unmet
        self._steps = 0
        self._line("misfit = None")

    def finish(self, result: str) -> Callable[..., Json]:
        self._line("if misfit is not None: raise misfit")
        return self._built(result)

    def _built(self, result: str) -> Callable[..., Json]:
        self._line(f"return {result}")
        return self.source.build()

    def _operand(self, operand: Operand) -> str:
        if operand.path is None:
            return self._const(operand.written)
        steps = "".join(f"[{step if type(step) is int else self._const(step)}]" for step in operand.path)
        return self._assign(f"values{steps}")

    def _schema(self, at: _Position) -> str:
        return "schema" + "".join(f".field({key})" for key in at.path)

    def _call(self, merge: Callable[..., Json], patch: str, at: _Position) -> str:
        return self._assign(f"{self._const(merge)}({patch}, {self._schema(at)}, scope, {at.value})")

    def _pass_on_unmet(self, result: str) -> None:
        unmet = f"{result} is {self._const(UNMET)} or {result} is {self._const(UNMET_GLOBAL)}"
        self._line(f"if {unmet}: return {self._unmet.format(result) or result}")

    def part(self, part: Part, at: _Position) -> str:
        """Gives the name of the merged value."""
        if isinstance(part, Operand):
            return self._plain(part, at)
        if isinstance(part, MapPatch) and self._has_room():
            return self.map(part, at)
        result = self._call(merge_function(part) if isinstance(part, MapPatch) else part, "values", at)
        self._pass_on_unmet(result)
        return result

    def _has_room(self) -> bool:
        return self.source.depth < MAX_DEPTH - 2 and self._steps < _STEPS_A_FUNCTION

    def _plain(self, operand: Operand, at: _Position) -> str:
        written = operand.written
        if _has_fixed_keys(written) and self._has_room() and _is_small(written):
            return self.map(MapPatch([], [Member(Operand(key), operand.under(key)) for key in written]), at)
        patch = self._operand(operand)
        if type(written) is list and all(map(_has_fixed_keys, written)) and _is_small(written):
            merges = self._const(tuple(map(item_function, written)))
            return self._call(plain.merge_list, f"{patch}, {merges}", at)
        return self._call(plain.merge_value, patch, at)

    def map(self, patch: MapPatch, at: _Position, chosen_by: str = "") -> str:
        current = at.value
        if patch.conditions:
            empty = self._const(EMPTY)
            subject = current if at.is_map else self._assign(f"{current} if type({current}) is dict else {empty}")
            self._each(patch.conditions, _MergeFunction._condition, _Map(subject, subject, at, ""))
        if patch.directive is Directive.DELETE:
            return self._const(MISSING)
        if patch.directive is Directive.REPLACE:
            fields = self._assign("{}")
        elif at.is_map:
            fields = current
        else:
            existing = f"{self._const(plain.existing)}({current}, dict)"
            fields = self._assign(f"{current} if type({current}) is dict else {existing}")
        may_stay_absent = not (at.is_map or patch.makes_its_map)
        is_alone = len(patch.members) == 1 and patch.directive is Directive.MERGE
        merged = self._assign(current if is_alone and may_stay_absent else fields)
        self._each(patch.members, _MergeFunction._member, _Map(fields, merged, at, chosen_by, is_alone))
        if patch.directive is Directive.REPLACE:
            self._line(f"if {self._const(same)}({merged}, {current}): {merged} = {current}")
        elif may_stay_absent and not is_alone:
            self._line(f"if {merged} is {fields}: {merged} = {current}")
        return merged

    def _each(self, steps: Sequence[Step], emit: "Callable[[_MergeFunction, Step, _Map], None]", to: "_Map") -> None:
        """Many steps go in batches, each in a function that takes the map over where the last one left it."""
        if len(steps) <= _STEPS_A_FUNCTION:
            before, self._steps = self._steps, self._steps + len(steps)
            if self._steps > _FREE_STEPS:
                self._line(f"scope.spend({self._steps if before <= _FREE_STEPS else len(steps)})")
            for step in steps:
                emit(self, step, to)
            return
        size = max(_STEPS_A_FUNCTION, -(-len(steps) // _STEPS_A_FUNCTION))
        self._steps += _STEPS_A_FUNCTION
        for start in range(0, len(steps), size):
            batch = _MergeFunction("values", "schema", "scope", "fields", "merged", "chosen_by", unmet="{}, None")
            batch._each(steps[start : start + size], emit, _Map("fields", "merged", _Position(""), "chosen_by"))
            function = self._const(batch._built("merged, misfit"))
            arguments = f"values, {self._schema(to.at)}, scope, {to.fields}, {to.merged}, {to.chosen_by or '()'}"
            self._line(f"{to.merged}, conflict = {function}({arguments})")
            self._pass_on_unmet(to.merged)
            self._line(f"if conflict and misfit is None: misfit = conflict.under({', '.join(to.at.path)})")

    def _condition(self, condition: ConditionAnchor, to: "_Map") -> None:
        found = self._assign(f"{to.fields}.get({self._operand(condition.key)}, {self._const(MISSING)})")
        operands = self._operand(condition.operands)
        fails = f"not {self._const(condition.holds)}({found}, {operands}, scope)"
        if condition.passes is Passes.ANY_TEXT:
            fails = f"(type({found}) is not str or not {found}) and {fails}"
        elif condition.passes is Passes.ITS_OWN_TEXT:
            fails = f"{found} != {operands} and {fails}"
        otherwise = self._const(condition.otherwise)
        self._line(f"if {fails}: return {self._unmet.format(otherwise) or otherwise}")

    def _member(self, member: Member, to: "_Map") -> None:
        key = self._operand(member.key)
        if member.only_if_absent or to.chosen_by:
            with self._block(f"if {key} not in {to.fields if member.only_if_absent else to.chosen_by}"):
                self._field(key, member, to)
        else:
            self._field(key, member, to)

    def _field(self, key: str, member: Member, to: "_Map") -> None:
        part, missing = member.part, self._const(MISSING)
        old = missing if member.only_if_absent else self._assign(f"{to.fields}.get({key}, {missing})")
        at = _Position(old, (*to.at.path, key))
        if not (isinstance(part, Operand) and type(part.written) is str):
            self._attempt(lambda: self.part(part, at), at, to, _may_remove(part))
            return
        # Most values are texts, which need no schema and conflict only with a map or a list.
        text = self._operand(part)
        is_text = part.path is None or not (part.written.startswith("{{") and part.written.endswith("}}"))
        tests = [] if is_text else [f"type({text}) is not str"]
        if not member.only_if_absent:
            tests.append(f"type({old}) in {self._const(plain.CONTAINERS)}")
        if tests:
            with self._block(f"if {' or '.join(tests)}"):
                self._attempt(lambda: self._call(plain.merge_value, text, at), at, to, not is_text)
        if member.only_if_absent:
            with self._block("else") if tests else nullcontext():
                self._write(key, text, to, may_remove=False)
        else:
            with self._block(f"elif {text} != {old}"):
                self._write(key, text, to, may_remove=False)

    def _write(self, key: str, new: str, to: "_Map", may_remove: bool) -> None:
        copy = f"{to.merged} = {to.fields}.copy()"
        self._line(copy if to.has_one_member else f"if {to.merged} is {to.fields}: {copy}")
        if may_remove:
            self._line(f"if {new} is {self._const(MISSING)}: {to.merged}.pop({key}, None)")
        self._line(f"{'else: ' if may_remove else ''}{to.merged}[{key}] = {new}")

    def _attempt(self, merge: Callable[[], str], at: _Position, to: "_Map", may_remove: bool) -> None:
        with self._block("try"):
            new = merge()
            with self._block(f"if {new} is not {at.value}"):
                self._write(at.path[-1], new, to, may_remove)
        self._line(f"except {self._const(Conflict)}: misfit = {self._const(_first)}(misfit, {', '.join(at.path)})")


class _Map(NamedTuple):
    """The names of a map that is being merged."""

    fields: str
    merged: str
    """The same map as `fields`, until a member changes it."""
    at: _Position
    chosen_by: str
    has_one_member: bool = False


def _first(misfit: Conflict | None, *path: str) -> Conflict:
    conflict = sys.exception()
    assert isinstance(conflict, Conflict)
    return misfit or conflict.under(*path)


def _null_patch() -> EvaluationError:
    return EvaluationError("patchStrategicMerge must be a map, but it is null")


def _may_remove(part: Part) -> bool:
    if isinstance(part, MapPatch):
        return part.directive is Directive.DELETE
    return not isinstance(part, Operand) or part.written is None


def _has_fixed_keys(written: Json) -> bool:
    return type(written) is dict and bool(written) and not any(map(has_variables, written))


def _is_small(written: Json) -> bool:
    values = [written]
    for value in values:
        if type(value) in plain.CONTAINERS:
            if len(values) + len(value) > _LARGEST_WRITTEN_OUT:
                return False
            values += value.values() if type(value) is dict else value
    return True
