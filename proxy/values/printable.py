"""Text that is safe to put on one line of a terminal."""


def printable(text: str) -> str:
    """The text with each control character, line breaks included, written as its escape."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else char.encode("unicode_escape").decode() for char in text)
