"""Text that an expression makes for people. What was computed from fetched data prints as [redacted]."""

from collections.abc import Callable
from typing import Final

from proxy.lang.cel.emitter import generate
from proxy.lang.cel.pieces import text_pieces
from proxy.lang.cel.values import name_of
from proxy.model.errors import EvaluationError
from proxy.model.scope import Scope
from proxy.model.taint import HIDDEN, REDACTED
from proxy.policy.cel.expressions import Expression

MAX_LENGTH: Final = 10_240


def text_reader(expression: Expression) -> Callable[[Scope], str]:
    """Null counts as no text. Of `'found ' + x` and `'found %s'.format([x])` only the `x` is hidden."""
    node = expression.node
    readers = [generate(piece) for piece in (text_pieces(node) if node.fetches else (node,))]

    def read(scope: Scope) -> str:
        text = ""
        for piece, marks in map(scope.traced, readers):
            if marks & HIDDEN:
                text += REDACTED
            elif type(piece) is str:
                text += piece[:MAX_LENGTH]
            elif piece is not None or len(readers) > 1:
                raise EvaluationError("expected a string", f"found {name_of(type(piece))}")
        return text[:MAX_LENGTH]

    return read
