"""Placeholders inside a JMESPath expression. A value fills the token that it stands in, and adds no syntax."""

import re
import weakref
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from typing import ClassVar, Final

import orjson

from proxy.lang.jmespath.errors import ExpressionError, MissingKey
from proxy.lang.jmespath.syntax import HOLE
from proxy.model.build_budget import fill_in, reserve_parsed
from proxy.model.errors import EvaluationError
from proxy.model.scope import Reader, Scope
from proxy.values.go.format import go_json
from proxy.values.json import Json
from proxy.values.json_text import load_json

STAND_IN: Final = "7046029254"
"""Digits fit into a name, an index and a JSON literal alike."""
TOKEN: Final = re.compile(r"""('(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*"|`(?:\\.|[^`\\])*`)""", re.DOTALL)
_JSON_STRING: Final = re.compile(r'("(?:\\.|[^"\\])*")', re.DOTALL)
_PLAIN_PATH: Final = re.compile(r"-?[0-9]+|\w*(?:\.\w+|\[[0-9]+\])*", re.ASCII)
_LONGEST_REMEMBERED: Final = 1024
_MOST_REMEMBERED: Final = 2048
LONGEST_UNCOUNTED: Final = 256


class _Remembered(dict[str, Callable[..., Json]]):
    """The compiled forms of one expression, by its filled text. One bound holds for all expressions together, since
    a policy may have thousands."""

    _oldest_first: ClassVar[deque[tuple["weakref.ref[_Remembered]", str]]] = deque()

    def __init__(self, compile_text: Callable[[str], Callable[..., Json]]) -> None:
        self._compile = compile_text

    def __missing__(self, expression: str) -> Callable[..., Json]:
        compiled = self[expression] = self._compile(expression)
        self._oldest_first.append((weakref.ref(self), expression))
        if len(self._oldest_first) > _MOST_REMEMBERED:
            owner, oldest = self._oldest_first.popleft()
            if remembered := owner():
                remembered.pop(oldest, None)
        return compiled


def as_text(value: Json) -> str:
    """A value as it reads inside a longer text."""
    return value if type(value) is str else go_json(value)


def filled_text(value: Json, scope: Scope) -> str:
    """`as_text` for a placeholder. A short policy can repeat a large value, so long ones count against the rule."""
    text = value if type(value) is str else str(value) if type(value) is int else go_json(value)
    if len(text) > LONGEST_UNCOUNTED:
        fill_in(scope, len(text))
    return text


def compile_spliced(
    text: str, readers: Sequence[Reader] | Mapping[int, Reader], compile_text: Callable[[str], Callable[..., Json]]
) -> Callable[..., Json]:
    """Like `compile_text(text)`, with the values that the holes have in the scope, which is its last argument."""
    tokens = TOKEN.split(text)
    whole = HOLE.fullmatch(text.strip())
    remembered = _Remembered(compile_text)

    def compiled(scope: Scope) -> Callable[..., Json]:
        def value_of(match: re.Match[str]) -> str:
            filled = filled_text(readers[int(match[1])](scope), scope)
            reserve_parsed(scope, filled)
            return filled

        # An expression that is nothing but a placeholder asks for its value to be evaluated.
        expression = value_of(whole) if whole else "".join(_fill(token, value_of) for token in tokens)
        scope.spend(len(expression) // 4)
        try:
            return remembered[expression] if len(expression) < _LONGEST_REMEMBERED else compile_text(expression)
        except ExpressionError as error:
            raise invalid_once_filled(str(error)) from None

    def evaluate(*arguments: Json) -> Json:
        try:
            return compiled(arguments[-1])(*arguments)
        except MissingKey as error:
            hide_key(error)
            raise

    return evaluate


def invalid_once_filled(why: str) -> EvaluationError:
    return EvaluationError("the expression is invalid once its variables are filled in", why)


def hide_key(error: MissingKey) -> None:
    """The key may be a placeholder's value, and only the detail of an error is redacted."""
    error.kind, error.detail = "Unknown key in path", error.key


def with_stand_ins(text: str) -> str:
    """The expression with STAND_IN and six digits of its hole's number for every value. It need not be valid."""
    return "".join(_fill(token, lambda hole: STAND_IN + hole[1].zfill(6)) for token in TOKEN.split(text))


def _fill(token: str, value_of: Callable[[re.Match[str]], str]) -> str:
    if "\ud800" not in token:
        return token
    if not TOKEN.fullmatch(token):
        return HOLE.sub(lambda match: _bare(value_of(match), match), token)
    if token[0] == "'":
        return _literal(_quoted(HOLE.sub(value_of, token[1:-1].replace("\\'", "'"))))
    if token[0] == '"':
        return _inside_quotes(token, value_of)
    parts = _JSON_STRING.split(token[1:-1].replace("\\`", "`"))
    filled = (
        _inside_quotes(part, value_of) if index % 2 else HOLE.sub(lambda match: _json_value(value_of(match)), part)
        for index, part in enumerate(parts)
    )
    return _literal("".join(filled))


def _bare(value: str, place: re.Match[str]) -> str:
    before, after = place.string[: place.start()].rstrip(), place.string[place.end() :]
    is_field = before.endswith(".") and not re.match(r"\w|\ud800", after)
    if _PLAIN_PATH.fullmatch(value) and not (is_field and not re.match(r"[A-Za-z_]", value)):
        return value
    if is_field:
        return _quoted(value)
    raise EvaluationError("a variable outside quotes in an expression must be a name or a whole number")


def _inside_quotes(token: str, value_of: Callable[[re.Match[str]], str]) -> str:
    return HOLE.sub(lambda match: _quoted(value_of(match))[1:-1], token)


def _json_value(text: str) -> str:
    try:
        return go_json(load_json(text))
    except ValueError:
        raise EvaluationError("a variable in a JSON literal must hold one JSON value") from None


def _quoted(text: str) -> str:
    return orjson.dumps(text).decode()


def _literal(json: str) -> str:
    return "`" + json.replace("`", "\\u0060") + "`"
