"""One definition of a setting, which serves both the flag and the key in the settings file."""

from collections.abc import Callable
from dataclasses import field
from typing import Any, TypeVar

T = TypeVar("T")


def setting(default: T, help: str, *, parse: Callable[[str], Any] = str, metavar: str = "VALUE") -> T:
    """A field of a frozen settings dataclass. `max_age` is `--max-age` as a flag and `max-age` as a key.

    A bool default makes a switch, and a tuple default a flag that repeats. `parse` reads one value and raises
    ValueError with the cause.
    """
    return field(default=default, metadata={"help": help, "parse": parse, "metavar": metavar})
