"""The anchors that a key of a pattern or a patch can carry."""

import re
from enum import StrEnum
from typing import Final


class Anchor(StrEnum):
    CONDITION = ""
    GLOBAL = "<"
    EQUALITY = "="
    EXISTENCE = "^"
    NEGATION = "X"
    ADD = "+"

    def __bool__(self) -> bool:
        return True


_ANCHORED: Final = re.compile(r"([+<=X^]?)\((.+)\)", re.DOTALL)


def parse_anchor(key: str) -> tuple[Anchor | None, str]:
    match = _ANCHORED.fullmatch(key.strip()) if ")" in key else None
    return (Anchor(match[1]), match[2]) if match else (None, key)
