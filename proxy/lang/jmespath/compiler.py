"""JMESPath text to a Python function.

Compiling raises ExpressionError. Running raises EvaluationError, which is a MissingKey for a plain path that leads
nowhere.
"""

from collections.abc import Callable
from functools import lru_cache

from proxy.lang.codegen import Source
from proxy.lang.jmespath.emitter import ROOT, JmesPathEmitter, Roots
from proxy.lang.jmespath.syntax import LONGEST_CACHED, parse
from proxy.model.scope import Reader, Scope
from proxy.values.json import Json

__all__ = ["Query", "Roots", "compile_expression", "compile_query", "emit_expression"]

Query = Callable[[Json, Scope], Json]


def compile_expression(text: str, roots: Roots, *, missing_is_null: bool = False) -> Reader:
    """An expression over the scope's variables.

    A caller that takes a MissingKey for null may say so, which saves a plain path the cost of raising one.
    """
    source = Source("scope")
    emitter = JmesPathEmitter(source, roots, source.variable())
    source.line(f"return {emitter.emit_whole(parse(text), ROOT, missing_is_null=missing_is_null)}")
    return source.build()


def emit_expression(source: Source, text: str, roots: Roots) -> str:
    """Writes the expression into a function that has `scope`. Gives the name of the value, which is read-only."""
    return _emit(source, text, roots, ROOT)


def compile_query(text: str) -> Query:
    """An expression over given data."""
    return _cached_query(text) if len(text) <= LONGEST_CACHED else _query(text)


def _query(text: str) -> Query:
    source = Source("data", "scope")
    source.line(f"return {_emit(source, text, None, 'data')}")
    return source.build()


_cached_query = lru_cache(maxsize=1024)(_query)


def _emit(source: Source, text: str, roots: Roots | None, current: str) -> str:
    return JmesPathEmitter(source, roots, source.variable()).emit_whole(parse(text), current)
