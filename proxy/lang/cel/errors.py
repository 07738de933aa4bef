"""What goes wrong before an expression runs."""

from typing import Final

_EXCERPT: Final = 60


class CompileError(ValueError):
    def __init__(self, message: str, offset: int) -> None:
        super().__init__(message)
        self.message = message
        self.offset = offset

    def place(self, text: str) -> str:
        """`column 7`, with the line as well if the expression has several."""
        column = self.offset - text.rfind("\n", 0, self.offset)
        line = text.count("\n", 0, self.offset) + 1
        return f"line {line}, column {column}" if "\n" in text.rstrip() else f"column {column}"

    def excerpt(self, text: str) -> tuple[str, str]:
        """What its line holds just before the error, and from there on."""
        before = text[: self.offset].rpartition("\n")[2][-_EXCERPT:]
        after = text[self.offset :].partition("\n")[0][:_EXCERPT]
        return _printable(before), _printable(after)


class Undeclared(CompileError):
    """No variable or function has this name."""


class Unsupported(CompileError):
    """Kyverno or Kubernetes knows this name, and we do not implement it."""


def _printable(text: str) -> str:
    return "".join(character if character.isprintable() else " " for character in text)
