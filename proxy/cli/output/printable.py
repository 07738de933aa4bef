"""Text that is safe to put on one line of a terminal."""

from typing import Final

# Python calls these unprintable, but they are ordinary spaces and the joiners of emoji and of some scripts.
_HARMLESS: Final = frozenset("\u00a0\u202f\u3000\u200c\u200d")


def printable(text: str) -> str:
    """The text with each control character, line breaks included, written as its escape."""
    if text.isprintable():
        return text
    return "".join(
        char if char.isprintable() or char in _HARMLESS else char.encode("unicode_escape").decode() for char in text
    )
