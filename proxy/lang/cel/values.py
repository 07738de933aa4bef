"""CEL's values. JSON data serves as it is, and only the types that JSON lacks have classes of their own."""

from dataclasses import dataclass, field
from enum import Enum
from types import NoneType
from typing import Any, Final

from proxy.model.errors import EvaluationError
from proxy.values.exact import Exact

Value = Any

MAX_DEPTH: Final = 200
INT_MIN: Final = -(2**63)
INT_MAX: Final = 2**63 - 1
UINT_MAX: Final = 2**64 - 1


class UInt(int):
    __slots__ = ()


NUMBERS: Final = (int, float, UInt)


class BoolKey(Enum):
    """How a map holds a boolean key, since Python takes True and 1 for the same key."""

    FALSE = False
    TRUE = True


class Optional:
    __slots__ = ("value",)

    def __init__(self, value: Value) -> None:
        self.value = value
        """MISSING when it holds nothing."""


@dataclass(frozen=True, slots=True)
class Type:
    name: str


@dataclass(frozen=True, order=True, slots=True)
class Duration:
    nanos: int
    finer: Exact = 0
    """The part of a nanosecond that its text had beyond `nanos`. Only comparisons look at it."""


@dataclass(frozen=True, order=True, slots=True)
class Timestamp:
    nanos: int
    offset: int = field(default=0, compare=False)
    """Seconds east of UTC that it was written with, and prints with."""


TYPE_NAMES: Final[dict[type, str]] = {
    NoneType: "null_type",
    bool: "bool",
    int: "int",
    UInt: "uint",
    float: "double",
    str: "string",
    bytes: "bytes",
    list: "list",
    dict: "map",
    Type: "type",
    Optional: "optional_type",
    Duration: "google.protobuf.Duration",
    Timestamp: "google.protobuf.Timestamp",
}
"""A library's class gives its name as `cel_name`."""


def name_of(kind: type) -> str:
    return TYPE_NAMES.get(kind) or getattr(kind, "cel_name", "dyn")


def describe_call(function: str, kinds: "list[type]") -> str:
    return f"'{function}' applied to ({', '.join(map(name_of, kinds))})"


def no_overload(function: str, *arguments: Value) -> EvaluationError:
    return EvaluationError("no such overload", describe_call(function, [type(argument) for argument in arguments]))


def checked_int(number: int) -> int:
    if INT_MIN <= number <= INT_MAX:
        return number
    raise EvaluationError("integer overflow")


def checked_uint(number: int) -> UInt:
    if 0 <= number <= UINT_MAX:
        return UInt(number)
    raise EvaluationError("unsigned integer overflow")
