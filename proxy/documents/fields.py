"""Reading a document field by field, so that each complaint knows where it points."""

from collections.abc import Collection, Iterator
from enum import StrEnum
from typing import NamedTuple

from proxy.values.json import Json, type_name
from proxy.values.suggest import suggestion

FieldPath = tuple[str | int, ...]


def dotted(path: FieldPath) -> str:
    return "".join(f"[{part}]" if type(part) is int else f".{part}" for part in path).removeprefix(".")


class Fault(StrEnum):
    INVALID = "invalid"
    UNSAFE = "unsafe"
    UNSUPPORTED = "not supported"
    NEEDS_SETTING = "needs a setting"


class Problem(NamedTuple):
    fault: Fault
    path: FieldPath
    message: str
    rule: str = ""
    setting: str = ""
    """The flag that would let it run."""

    @property
    def field(self) -> str:
        return dotted(self.path)

    def __str__(self) -> str:
        return f"{self.field}: {self.message}" if self.path else self.message


class FieldError(Exception):
    def __init__(self, problem: Problem) -> None:
        super().__init__(str(problem))
        self.problem = problem


class Field:
    """A value and its place. An absent field and a null one are alike: both are false."""

    __slots__ = ("path", "value")

    def __init__(self, value: Json, path: FieldPath = ()) -> None:
        self.value = value
        self.path = path

    def __bool__(self) -> bool:
        return self.value is not None

    def __getitem__(self, key: str) -> "Field":
        return Field(self.mapping().get(key), (*self.path, key))

    def __iter__(self) -> Iterator["Field"]:
        for index, item in enumerate(self._typed(list, [])):
            yield Field(item, (*self.path, index))

    def error(self, message: str, fault: Fault = Fault.INVALID, setting: str = "") -> FieldError:
        return FieldError(Problem(fault, self.path, message, setting=setting))

    def only(self, *known: str, unsupported: Collection[str] = ()) -> "Field":
        """This map, once it is known to hold no other keys. An unsupported key may be present if it is empty."""
        for key, value in self.mapping().items():
            if key in unsupported:
                if value:
                    raise self[key].error(f"{key} is not supported", Fault.UNSUPPORTED)
            elif key not in known:
                raise self[key].error(f'unknown field "{key}"{suggestion(key, (*known, *unsupported))}')
        return self

    def required(self) -> "Field":
        if self.value is None or self.value == "":
            raise self.error("this field is required")
        return self

    def mapping(self) -> dict[str, Json]:
        mapping: dict[str, Json] = self._typed(dict, {})
        return mapping

    def text(self, default: str = "") -> str:
        text: str = self._typed(str, default)
        return text

    def texts(self) -> list[str]:
        return [item.text() for item in self]

    def flag(self, default: bool = False) -> bool:
        flag: bool = self._typed(bool, default)
        return flag

    def integer(self, default: int = 0) -> int:
        number: int = self._typed(int, default)
        return number

    def choice(self, *choices: str, default: str = "") -> str:
        text = self.text() or default
        if text not in choices:
            raise self.error(f'"{text}" is not one of {", ".join(choices)}{suggestion(text, choices)}')
        return text

    def _typed(self, kind: type, default: Json) -> Json:
        if self.value is None:
            return default
        if type(self.value) is not kind:
            raise self.error(f"expected {type_name(default)}, found {type_name(self.value)}")
        return self.value
