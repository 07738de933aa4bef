"""One entry of `foreach`, for validation and mutation alike."""

from collections.abc import Callable
from typing import Final

from proxy.documents.fields import Field
from proxy.lang.codegen import Source
from proxy.lang.inline import InlineReader, emit_read
from proxy.lang.jmespath.emitter import paced
from proxy.lang.jmespath.errors import MissingKey, NullArgument
from proxy.lang.template.authorship import of_element, of_list
from proxy.lang.template.placeholders import compile_list, shown
from proxy.model.errors import EvaluationError, Pending
from proxy.model.result import PASS, Outcome, Status
from proxy.model.rule import Body
from proxy.model.scope import Scope
from proxy.policy.classic.context import NullVariable, compile_entries
from proxy.policy.environment import Environment
from proxy.rules.conditions.compiler import Conditions
from proxy.values.json import Json, type_name

LOOP_FIELDS: Final = ("list", "context", "preconditions", "elementScope", "order")
_ABSENT: Final = (MissingKey, NullArgument, NullVariable)
"""A list that the object does not have is an empty one."""

Fold = Callable[[Json, Scope], Json]


class _LoopEmitter:
    """Writes the walk over the elements. An error or a missing lookup does not stop it: a later element may fail for
    certain, and the lookups of all elements are asked for in one round."""

    def __init__(self, field: Field, env: Environment) -> None:
        self._expression = field["list"].required().text()
        self._list = compile_list(field["list"], env.names, missing_is_null=True)
        self._descending = field["order"].choice("Ascending", "Descending", default="Ascending") == "Descending"
        self._needs_maps = field["elementScope"].flag()
        self._sees_entries = not all(isinstance(read, InlineReader) for read in env.names.entries.values())
        self._explain = env.names.explain
        names = env.names.with_element(of_element(of_list(field["list"], env.names, self._list), env.names.loops))
        self.env, self._entries = compile_entries(field["context"], env.with_names(names))
        self._wanted = Conditions(field["preconditions"], self.env.names) if field["preconditions"] else None

    def function(self, source: Source, emit_visit: Callable[[], None]) -> Callable[..., Json]:
        """It returns the variable `result`, which the source has set and each visit may change."""
        self._emit_list(source)
        self._emit_loop(source, emit_visit)
        return source.build()

    def _emit_list(self, source: Source) -> None:
        read = source.const(self._list)
        source.line(f"try: items, taint = {f'scope.traced({read})' if self._sees_entries else f'{read}(scope), 0'}")
        source.line(f"except {source.const(_ABSENT)}: return result")
        with source.block(f"except {source.const(EvaluationError)} as failure"):
            source.line(f"failure.within({source.const(f'foreach list {self._expression}')})")
            source.line("raise")
        with source.block("if type(items) is not list"):
            source.line("if items is None: return result")
            source.line("items = [items]")
        source.line("if not items: return result")

    def _emit_loop(self, source: Source, emit_visit: Callable[[], None]) -> None:
        line, const, block = source.line, source.const, source.block
        if self._descending:
            line("items = list(enumerate(items))[::-1]")
        items = paced(source, "items")
        line("first_error = missing = None")
        line("element = scope.run.enter_loop(taint)")
        with block("try"), block(f"for index, item in {items if self._descending else f'enumerate({items})'}"):
            line("if item is None: continue")
            if self._needs_maps or self._entries or self._explain:
                line(f"{const(self._prepare)}(scope, index, item, taint)")
            line("element.value = item; element.index = index")
            with block("try"):
                if self._wanted is not None:
                    self._wanted.emit(source)
                    line("if not verdict: continue")
                emit_visit()
            with block(f"except {const(EvaluationError)} as failure"):
                line("first_error = first_error or failure.with_traceback(None)")
            with block(f"except {const(Pending)} as pending"):
                line("missing = missing or []")
                line("missing += pending.lookups")
        line("finally: scope.run.leave_loop()")
        line(f"if missing: raise {const(Pending)}(missing)")
        line("if first_error is not None: raise first_error")
        line("return result")

    def _prepare(self, scope: Scope, index: int, item: Json, taint: int) -> None:
        if self._needs_maps and type(item) is not dict:
            raise EvaluationError("elementScope is true, but an element is no map", type_name(item))
        scope.run.forget_entries(self._entries)
        if self._explain:
            scope.trace.append(f"element {shown(index, taint)} of {self._expression}")


class Loop:
    run: Callable[..., Outcome | None]
    """Gives the first failure, or else PASS if any element passed, or else None.

    It takes the scope and, for a loop that was made without `compile_visit`, the body to run for each element.
    """

    def __init__(
        self, field: Field, env: Environment, compile_visit: Callable[[Environment], Body] | None = None
    ) -> None:
        emitter = _LoopEmitter(field, env)
        self.env = emitter.env
        source = Source("scope") if compile_visit else Source("scope", "visit")
        line, const = source.line, source.const

        def emit_visit() -> None:
            outcome = emit_read(source, compile_visit(self.env)) if compile_visit else source.assign("visit(scope)")
            passed = f"{outcome} is {const(PASS)} or {outcome} is not None and {outcome}.status is {const(Status.PASS)}"
            line(f"if {passed}: result = {const(PASS)}")
            with source.block(f"elif {outcome} is not None and {outcome}.status is not {const(Status.SKIP)}"):
                line(f"result, first_error = {outcome}, None")
                line("break")

        line("result = None")
        self.run = emitter.function(source, emit_visit)


def compile_fold(field: Field, env: Environment, compile_step: Callable[[Environment], Fold]) -> Fold:
    """A loop that hands a value from each element's step to the next."""
    emitter, source = _LoopEmitter(field, env), Source("result", "scope")
    return emitter.function(
        source, lambda: source.line(f"result = {source.const(compile_step(emitter.env))}(result, scope)")
    )
