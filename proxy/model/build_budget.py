"""The bounds on what a rule builds. A deadline alone would let `s + s`, repeated, fill the machine.

CEL and placeholders are counted over a run of the rule, JMESPath over one evaluation, and a JSON patch by itself.
"""

from typing import Final

from proxy.model.errors import Abort
from proxy.model.scope import LARGE_STEP, Scope
from proxy.values.json import Json
from proxy.values.json_weight import HEAVIEST_BYTE, weigh_json

WIDEST_CHARACTER: Final = 4
"""One emoji makes every character of its string take this many bytes."""

MAX_BUILT: Final = 256 * 2**20
"""Bytes of strings, lists and maps that one run of a rule may build, those that it drops again included."""

_LARGE: Final = LARGE_STEP // WIDEST_CHARACTER

SLOT: Final = 8
"""The size of a place in a list."""
ITEM: Final = 64
"""The size of a place and a small new value in it."""
_MANY: Final = LARGE_STEP // ITEM

MAX_VALUES: Final = 2_000_000
MAX_CHARACTERS: Final = 64 << 20
MAX_LEVELS: Final = 256
"""The three limits on what one JMESPath evaluation builds."""

MAX_MADE_VALUES: Final = 1_000_000
"""How many values one patch may make by `copy`, which can double a document at each step, or by padding a list."""
CHARACTERS_PER_VALUE: Final = 8
"""Copied text counts too: it is shared in memory, but written out once for each copy."""


def build(scope: Scope, size: int) -> None:
    """Accounts for a CEL value of this size, before it is made."""
    run = scope.run
    run.used = True
    run.built += size
    if run.built > MAX_BUILT:
        raise Abort(f"the rule built more than {MAX_BUILT >> 20} MiB of strings, lists and maps")
    if size > 255:
        scope.spend(size >> 8)
        if size > _LARGE:
            scope.reserve(size * WIDEST_CHARACTER)


def fill_in(scope: Scope, length: int) -> None:
    """Accounts for the text of a placeholder."""
    run = scope.run
    run.used = True
    total = run.filled = run.filled + length
    if total > MAX_CHARACTERS:
        raise Abort(f"the rule's variables fill in more than the limit of {MAX_CHARACTERS >> 20} MiB of text")
    scope.spend(length >> 6)
    if total >> 20 != (total - length) >> 20:
        scope.reserve(total * WIDEST_CHARACTER)


def scan(scope: Scope, text: str | bytes) -> None:
    """Accounts for one pass over a text."""
    if len(text) > 1024:
        scope.spend(len(text) >> 7)


def check_values(count: int) -> None:
    if count > MAX_VALUES:
        raise Abort(f"the expression builds more than the limit of {MAX_VALUES:,} values")


def check_characters(count: int) -> None:
    if count > MAX_CHARACTERS:
        raise Abort(f"the expression builds more than the limit of {MAX_CHARACTERS >> 20} MiB of text")


def reserve_values(scope: Scope, count: int) -> None:
    if count > _MANY:
        check_values(count)
        scope.reserve(count * ITEM)


def reserve_characters(scope: Scope, count: int) -> None:
    if count > _LARGE:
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
