"""What goes wrong with an expression."""

from proxy.model.errors import EvaluationError


class ExpressionError(ValueError):
    """The text is not an expression that we can run. The message may quote the text."""


class UnknownVariable(ExpressionError):
    """A path starts with a name that nothing defines."""


class MissingKey(EvaluationError):
    """A plain path names a key that the map lacks."""

    def __init__(self, key: str) -> None:
        super().__init__(f'Unknown key "{key}" in path')
        self.key = key


class FunctionError(EvaluationError):
    """A function refused its arguments."""

    def inside(self, function: str) -> "FunctionError":
        return type(self)(f"JMESPath function '{function}': {self.kind}", self.detail)


class NullArgument(FunctionError):
    """The refused argument is null, as it is for a field that the object lacks."""


def quoted(text: str) -> str:
    """The start of a value, for the detail of an error."""
    return repr(text) if len(text) <= 80 else f"{text[:80]!r}..."
