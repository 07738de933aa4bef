"""An expression once its names are resolved and its macros expanded."""

from enum import Enum, auto
from typing import Any

from proxy.lang.cel.values import Value


class Op(Enum):
    """With what `value` and `parts` hold for it."""

    CONST = auto()  # The value.
    LOCAL = auto()  # The Local that a macro bound.
    READ = auto()  # A function of the scope.
    OBJECT = auto()  # `scope.object`, which nearly every expression reads.
    VARIABLE = auto()  # A policy's lazy Variable.
    SELECT = auto()  # A tuple of fields; the operand.
    INDEX = auto()  # ; the container and the key.
    FIND = auto()  # ; the same, for `.?field` and `[?key]`.
    HAS = auto()  # The field; the operand.
    OR_ELSE = auto()  # True for `orValue`, False for `or`; the optional and the alternative.
    CALL = auto()  # The name and the overloads that may apply; the arguments.
    NOT = auto()  # ; the operand.
    LOGIC = auto()  # The value that decides: True for `||`; the operands.
    CHOOSE = auto()  # ; the condition and both branches.
    EQUAL = auto()  # ; both sides.
    IN = auto()  # ; the value and the container.
    LIST = auto()  # Whether each item is optional; the items.
    MAP = auto()  # Whether each entry is optional; keys and values in turns.
    LOOP = auto()  # The Fold and the Locals; the range, the test and the result for an element.
    BIND = auto()  # The Local; its value and the body.
    DYN = auto()  # ; the operand, whose type is forgotten.


class Fold(Enum):
    ALL = auto()
    EXISTS = auto()
    EXISTS_ONE = auto()
    LIST = auto()
    MAP = auto()
    MAP_ENTRIES = auto()


class Local:
    """One variable of one macro."""

    __slots__ = ("deferred",)

    def __init__(self, *, deferred: bool = False) -> None:
        self.deferred = deferred
        """Whether its value is computed on first use, as that of `cel.bind` is."""


class CelNode:
    __slots__ = ("fetches", "kind", "locals", "op", "parts", "size", "value")

    def __init__(self, op: Op, kind: type, value: Any = None, *parts: "CelNode", fetches: bool = False) -> None:
        self.op = op
        self.kind = kind
        """The class of its result, or `object` if only a run can tell."""
        self.value = value
        self.parts = parts
        self.fetches: bool = fetches
        """Whether it may make a lookup, or read what one gave."""
        self.locals: frozenset[Local] = frozenset((value,) if op is Op.LOCAL else ())
        """The Locals that it mentions."""
        self.size: int = 1
        for part in parts:
            self.fetches |= part.fetches
            self.size += part.size
            if part.locals:
                self.locals |= part.locals


def constant(value: Value) -> CelNode:
    return CelNode(Op.CONST, type(value), value)
