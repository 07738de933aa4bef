"""The anchors that a key of a pattern or a patch can carry."""

from enum import StrEnum

from proxy.lang.template.references import ANCHORED


class Anchor(StrEnum):
    CONDITION = ""
    GLOBAL = "<"
    EQUALITY = "="
    EXISTENCE = "^"
    NEGATION = "X"
    ADD = "+"

    def __bool__(self) -> bool:
        return True


def parse_anchor(key: str) -> tuple[Anchor | None, str]:
    match = ANCHORED.fullmatch(key.strip()) if ")" in key else None
    return (Anchor(match[1]), match[2]) if match else (None, key)


def anchor_of(key: str) -> Anchor | None:
    anchor, _ = parse_anchor(key)
    return anchor
