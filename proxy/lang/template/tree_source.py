"""Writes the function that builds a text, a list or a map round its placeholders."""

from collections.abc import Callable, Iterable
from typing import Final

from proxy.lang.codegen import Source
from proxy.lang.template.nested import LONGEST_UNCOUNTED, filled_text
from proxy.model.build_budget import Budget
from proxy.model.scope import Reader, Scope
from proxy.values.json import Json

_FREE_PARTS: Final = 16
"""A tree of so few parts takes about one step of work."""


class TreeSource:
    """Each method gives the name of a value in the function. Values are computed in the order of the calls."""

    def __init__(self, *, bounded: bool) -> None:
        """`bounded` is for a tree with several placeholders. Each may share one large value, which a reader then meets
        many times."""
        self._source = Source("scope")
        self._bounded = bounded
        self._parts = 0
        self._filled_text = self._source.const(filled_text)
        if bounded:
            self._source.line("small = True")

    def constant(self, value: Json) -> str:
        self._parts += 1
        return self._source.const(value)

    def read(self, read: Reader) -> str:
        return self._leaf(f"{self._source.const(read)}(scope)")

    def converted(self, convert: Callable[[Json, Scope], Json], name: str) -> str:
        return self._leaf(f"{self._source.const(convert)}({name}, scope)")

    def text(self, parts: Iterable[str | Reader]) -> str:
        names = []
        for part in filter(None, parts):
            if isinstance(part, str):
                names.append(self.constant(part))
            else:
                names.append(name := self._assigned(f"{self._source.const(part)}(scope)"))
                self._source.line(f"if {_may_be_large(name)}: {name} = {self._filled_text}({name}, scope)")
        return self._leaf('f"' + "".join(f"{{{name}}}" for name in names) + '"')

    def list_of(self, items: Iterable[str]) -> str:
        return self._assigned(f"[{', '.join(items)}]")

    def map_of(self, members: Iterable[tuple[str, str]]) -> str:
        return self._assigned("{" + ", ".join(f"{key}: {value}" for key, value in members) + "}")

    def build(self, name: str) -> Reader:
        source = self._source
        if self._parts > _FREE_PARTS:
            source.line(f"scope.spend({source.const(self._parts)})")
        if self._bounded:
            # With only short texts filled in, the tree is about as large as the policy that holds it.
            source.line(f"if not small: {source.const(Budget)}().charge({name}, scope)")
        source.line(f"return {name}")
        return source.build()

    def _leaf(self, code: str) -> str:
        name = self._assigned(code)
        if self._bounded:
            self._source.line(f"if {_may_be_large(name)}: small = False")
        return name

    def _assigned(self, code: str) -> str:
        self._parts += 1
        name = self._source.variable()
        self._source.line(f"{name} = {code}")
        return name


def _may_be_large(name: str) -> str:
    return f"type({name}) is not str or len({name}) > {LONGEST_UNCOUNTED}"
