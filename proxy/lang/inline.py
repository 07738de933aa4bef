"""Readers of a scope for which a call would cost about as much as the read."""

from collections.abc import Callable
from functools import cached_property

from proxy.lang.codegen import Source
from proxy.model.scope import Reader, Scope
from proxy.values.json import Json


class InlineReader:
    """Generated code holds its statements in place of a call. It never gives MISSING."""

    def __init__(self, emit: Callable[[Source], str]) -> None:
        self.emit = emit
        """Writes into a function that has `scope`. Gives the name of the value, which is read-only."""

    def __call__(self, scope: Scope) -> Json:
        return self.compiled(scope)

    @cached_property
    def compiled(self) -> Reader:
        source = Source("scope")
        source.line(f"return {self.emit(source)}")
        return source.build()


def constant_reader(value: Json) -> InlineReader:
    return InlineReader(lambda source: source.const(value))


def emit_read(source: Source, read: Reader) -> str:
    """The name of the value that the reader gives."""
    return read.emit(source) if isinstance(read, InlineReader) else source.assign(f"{source.const(read)}(scope)")
