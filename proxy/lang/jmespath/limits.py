"""Bounds on what one evaluation may build."""

from typing import Final

from proxy.model.errors import Abort
from proxy.model.scope import LARGE_STEP, WIDEST_CHARACTER, Scope
from proxy.values.json import Json
from proxy.values.json_weight import HEAVIEST_BYTE, weigh_json

MAX_VALUES: Final = 2_000_000
MAX_CHARACTERS: Final = 64 << 20
MAX_LEVELS: Final = 256

_VALUE_WEIGHT: Final = 64


def check_values(count: int) -> None:
    if count > MAX_VALUES:
        raise Abort(f"the expression builds more than the limit of {MAX_VALUES:,} values")


def check_characters(count: int) -> None:
    if count > MAX_CHARACTERS:
        raise Abort(f"the expression builds more than the limit of {MAX_CHARACTERS >> 20} MiB of text")


def reserve_values(scope: Scope, count: int) -> None:
    check_values(count)
    scope.reserve(count * _VALUE_WEIGHT)


def reserve_characters(scope: Scope, count: int) -> None:
    check_characters(count)
    scope.reserve(count * WIDEST_CHARACTER)


def reserve_parsed(scope: Scope, text: str) -> None:
    """Before JSON text is parsed, which cannot be interrupted."""
    if len(text) * HEAVIEST_BYTE > LARGE_STEP:
        scope.reserve(2 * len(text) * WIDEST_CHARACTER)
        scope.reserve(weigh_json(text.encode(errors="replace")))


class Budget:
    """Counts values as a reader would meet them, so a part that is shared counts each time."""

    characters = 0
    values = 0

    def charge(self, value: Json, scope: Scope) -> None:
        if type(value) is str:
            self.characters += len(value)
        elif type(value) is list or type(value) is dict:
            self._walk([value], scope)
        check_characters(self.characters)

    def _walk(self, level: list[Json], scope: Scope) -> None:
        for _ in range(MAX_LEVELS):
            below = []
            characters = 0
            for container in level:
                self.values += len(container)
                check_values(self.values)
                if type(container) is dict:
                    characters += sum(map(len, container))
                    container = container.values()
                for member in scope.each(container):
                    kind = type(member)
                    if kind is str:
                        characters += len(member)
                    elif kind is list or kind is dict:
                        below.append(member)
            self.characters += characters
            if not below:
                return
            level = below
        raise Abort(f"the expression builds a value deeper than the limit of {MAX_LEVELS} levels")
