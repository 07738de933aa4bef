"""`generate[].template`: objects written as YAML, with `(( ))` round CEL expressions.

The text is parsed once, before any expression runs, so that no value can add a field or a document.
"""

import re
from collections.abc import Callable, Iterator
from typing import Final, NamedTuple

from proxy.documents.fields import Field
from proxy.documents.files import InputError, parse_documents
from proxy.lang.cel.library.export import to_json
from proxy.lang.template.nested import filled_text
from proxy.model.errors import EvaluationError
from proxy.model.scope import Reader, Scope
from proxy.policy.cel.expressions import Expressions
from proxy.values.json import Json, type_name

_OPENING: Final = re.compile(r"\\?\(\(")
_TOKEN: Final = re.compile(r"""'(?:\\.|[^'\\])*+'|"(?:\\.|[^"\\])*+"|[()'"]""", re.DOTALL)


class _Hole(NamedTuple):
    expression: str


class Template:
    def __init__(self, field: Field, expressions: Expressions) -> None:
        self._field = field.only("value", "interpolate")["value"].required()
        self._expressions = expressions
        self._interpolates = field["interpolate"].choice("none", "cel", default="none") == "cel"
        try:
            self.documents = [each.value for each in parse_documents(self._field.text().encode(), "the template")]
        except InputError as error:
            raise self._field.error(str(error)) from None
        if not self.documents:
            raise self._field.error("the template holds no document")
        for document in self.documents:
            if type(document) is not dict and not (self._interpolates and str(document).startswith("((")):
                raise self._field.error(f"each document must be a map, and one is {type_name(document)}")
        self._recipes = [self._compile(document) for document in self.documents]

    def readers(self) -> list[Reader]:
        """One for each document."""
        return [make() for make in self._recipes]

    def _compile(self, value: Json) -> Callable[[], Reader]:
        """Expressions are checked now, and their code is generated when the result is called."""
        if self._interpolates and type(value) is dict:
            if any(type(part) is _Hole for key in value for part in self._split(key)):
                raise self._field.error("a key cannot hold a placeholder; let one give the whole map")
            keys, values = ["".join(map(str, self._split(key))) for key in value], self._compile(list(value.values()))
            return lambda: _keyed(keys, values())
        if self._interpolates and type(value) is list:
            items = [self._compile(item) for item in value]
            return lambda: _listed([make() for make in items])
        if not (self._interpolates and type(value) is str and "((" in value):
            return lambda: lambda _: value
        parts = [
            self._expressions.check(Field(part.expression, self._field.path)) if isinstance(part, _Hole) else part
            for part in self._split(value)
        ]
        return lambda: _joined([part if isinstance(part, str) else part.reader() for part in parts])

    def _split(self, text: str) -> Iterator[str | _Hole]:
        position = 0
        while opening := _OPENING.search(text, position):
            if opening.start() > position:
                yield text[position : opening.start()]
            if opening[0] == "((":
                end = self._closing(text, opening.end())
                yield _Hole(text[opening.end() : end].strip())
                position = end + 2
            else:
                yield "(("
                position = opening.end()
        if position < len(text):
            yield text[position:]

    def _closing(self, text: str, start: int) -> int:
        """Parentheses that pair up, or that stand in a string, are the expression's."""
        depth = 0
        for token in _TOKEN.finditer(text, start):
            if token[0] == ")" and not depth and text.startswith("))", token.start()):
                if not text[start : token.start()].strip():
                    raise self._field.error("a placeholder is empty")
                return token.start()
            depth += {"(": 1, ")": -1}.get(token[0], 0)
            if depth < 0 or token[0] in ("'", '"'):
                break
        raise self._field.error(
            f"the placeholder at `{text[start - 2 : start + 40]}` does not close; write \\(( for text"
        )


def _listed(readers: list[Reader]) -> Reader:
    return lambda scope: [read(scope) for read in readers]


def _keyed(keys: list[str], read: Reader) -> Reader:
    return lambda scope: dict(zip(keys, read(scope), strict=True))


def _joined(parts: list[str | Reader]) -> Reader:
    """A string that is one placeholder keeps the type of its value."""
    if len(parts) == 1 and not isinstance(whole := parts[0], str):
        return whole

    def text_of(read: Reader, scope: Scope) -> str:
        value = to_json(scope, read(scope))
        if value is None or type(value) in (dict, list):
            raise EvaluationError("a placeholder inside text must give a scalar", f"found {type_name(value)}")
        return filled_text(value, scope)

    return lambda scope: "".join([part if isinstance(part, str) else text_of(part, scope) for part in parts])
