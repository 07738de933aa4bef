"""An expression as it was written."""

from enum import Enum, auto
from typing import Any, Final

from proxy.lang.cel.errors import CompileError

MAX_HEIGHT: Final = 200
"""The later stages recurse over the tree, within Python's limit of 1,000 frames."""


class Form(Enum):
    """With what `value` and `parts` hold for it."""

    LITERAL = auto()  # The value.
    NAME = auto()  # The name.
    SELECT = auto()  # The field; the operand.
    TRY_SELECT = auto()  # The same, for `.?field`.
    CALL = auto()  # The function or operator; the arguments.
    METHOD = auto()  # The function; the receiver and the arguments.
    LIST = auto()  # Whether each item is optional; the items.
    MAP = auto()  # Whether each entry is optional; keys and values in turns.
    STRUCT = auto()  # The type's name, and whether each field is optional; field names and values in turns.


class Syntax:
    __slots__ = ("at", "form", "height", "parts", "value")

    def __init__(self, form: Form, at: int, value: Any, *parts: "Syntax") -> None:
        self.form = form
        self.at = at
        self.value = value
        self.parts = parts
        self.height: int = 1 + max([part.height for part in parts], default=0)
        if self.height > MAX_HEIGHT:
            raise CompileError(f"the expression is more than {MAX_HEIGHT} operations deep", at)

    @property
    def dotted(self) -> str:
        """`a.b.c` if this is no more than that, or else nothing."""
        fields = []
        node = self
        while node.form is Form.SELECT:
            fields.append(node.value)
            node = node.parts[0]
        return ".".join([node.value, *reversed(fields)]) if node.form is Form.NAME else ""
