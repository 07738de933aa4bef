"""Expression text to a tree, by the `jmespath` package's parser with the grammar of Kyverno's fork.

The package has no public way to change its grammar, so this module, and no other, overrides private members of its
lexer and parser. pyproject.toml caps its version for that reason.
"""

import re
from functools import lru_cache
from itertools import islice
from typing import Any, Final, NamedTuple

from jmespath import exceptions
from jmespath.lexer import Lexer
from jmespath.parser import Parser

from proxy.lang.jmespath.errors import ExpressionError
from proxy.lang.jmespath.runtime import tidy_number
from proxy.values.json_text import load_json

MAX_LENGTH: Final = 1 << 20
MAX_TOKENS: Final = 10_000
MAX_NESTING: Final = 64
LONGEST_CACHED: Final = 2048
TOO_LONG: Final = f"the expression is longer than {MAX_LENGTH} characters"

# A lone surrogate cannot come from YAML or JSON, so it can mark where a placeholder stood.
HOLE: Final = re.compile("\ud800([0-9]+)\ud801")
_QUOTED_HOLE: Final = re.compile(f"(['\"]){HOLE.pattern}\\1")

_TOO_DEEP: Final = f"the expression nests more than {MAX_NESTING} levels deep"
_KINDS: Final = {"identity": "current", "subexpression": "path", "index_expression": "path"}
_CHAINS: Final = frozenset({"path", "pipe", "or_expression", "and_expression"})


class JmesPathNode(NamedTuple):
    """The parser's node, but that a chain such as `a.b[0]` or `a || b || c` is one node."""

    kind: str
    children: tuple["JmesPathNode", ...] = ()
    value: Any = None


class Parameter(NamedTuple):
    """A string or a field's name that is known only when the expression runs. It is written as a hole in quotes."""

    number: int


def hole(number: int) -> str:
    return f"\ud800{number}\ud801"


class _Lexer(Lexer):
    _position: int
    _consume_until: Any

    def _consume_literal(self) -> dict[str, Any]:
        """Unlike the original, it does not take what is not JSON for a string."""
        start = self._position
        text = self._consume_until("`").replace("\\`", "`")
        try:
            value = load_json(text)
        except ValueError:
            raise ExpressionError(
                f"the literal at character {start + 1} is not JSON; write a string as 'text' or `\"text\"`"
            ) from None
        return {"type": "literal", "value": tidy_number(value), "start": start, "end": self._position}


class _JmesPathParser(Parser):
    _current_token: Any
    _expression: Any
    _lookahead_token: Any
    _parse_index_expression: Any
    _project_if_slice: Any

    def read(self, text: str) -> Any:
        self._tokens = list(islice(_Lexer().tokenize(text), MAX_TOKENS + 1))
        if len(self._tokens) > MAX_TOKENS:
            raise ExpressionError(f"the expression has more than {MAX_TOKENS} tokens")
        tree = self._expression()
        if self._current_token() != "eof":
            token = self._lookahead_token(0)
            raise exceptions.ParseError(token["start"], token["value"], token["type"], "unexpected token")
        return tree

    def _token_led_lbracket(self, left: Any) -> Any:
        """Unlike the original, it projects a slice that follows an index."""
        if self._current_token() in ("number", "colon"):
            return self._project_if_slice(left, self._parse_index_expression())
        return super()._token_led_lbracket(left)  # type: ignore[misc]


def parse(text: str) -> JmesPathNode:
    return _cached_parse(text) if len(text) <= LONGEST_CACHED else _parse(text)


def _parse(text: str) -> JmesPathNode:
    if len(text) > MAX_LENGTH:
        raise ExpressionError(TOO_LONG)
    try:
        written, parameters = _QUOTED_HOLE.subn("", text)
        written.encode()
        return _convert(_JmesPathParser().read(text), 0, bool(parameters))
    except ExpressionError:
        raise
    except RecursionError:
        raise ExpressionError(_TOO_DEEP) from None
    except exceptions.EmptyExpressionError:
        raise ExpressionError("the expression is empty") from None
    except (exceptions.IncompleteExpressionError, IndexError):
        raise ExpressionError("syntax error: the expression is incomplete") from None
    except exceptions.LexerError as error:
        raise ExpressionError(f"syntax error at character {error.lexer_position + 1}: {error.message}") from None
    except exceptions.ParseError as error:
        raise ExpressionError(f"syntax error at character {error.lex_position + 1}: {error.msg}") from None
    except UnicodeError:
        raise ExpressionError("the expression is not valid Unicode") from None
    except ValueError:
        raise ExpressionError("syntax error: an index is too large") from None


_cached_parse = lru_cache(maxsize=2048)(_parse)


def _kind(raw: Any) -> str:
    kind: str = raw["type"]
    return _KINDS.get(kind, kind)


def _convert(raw: Any, depth: int, has_parameters: bool) -> JmesPathNode:
    if depth > MAX_NESTING:
        raise ExpressionError(_TOO_DEEP)
    kind = _kind(raw)
    if kind == "slice":
        if raw["children"][2] == 0:
            raise ExpressionError("the step of a slice cannot be 0")
        return JmesPathNode(kind, (), slice(*raw["children"]))
    if has_parameters and kind in ("field", "literal") and (found := HOLE.fullmatch(str(raw["value"]))):
        return JmesPathNode(kind if kind == "field" else "parameter", (), Parameter(int(found[1])))
    if kind in ("field", "key_val_pair"):
        raw["value"].encode()  # An escape may have made half a surrogate pair.
    if kind not in _CHAINS:
        children = [_convert(child, depth + 1, has_parameters) for child in raw["children"]]
        return JmesPathNode(kind, tuple(children), raw.get("value"))
    links, pending = [], [raw]
    while pending:
        link = pending.pop()
        if _kind(link) == kind:
            pending.extend(reversed(link["children"]))
        elif kind != "path" or _kind(link) != "current":
            links.append(_convert(link, depth + 1, has_parameters))
    return JmesPathNode(kind, tuple(links))
