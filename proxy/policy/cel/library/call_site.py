"""The place in a policy where a function that fetches is called."""

from typing import NamedTuple

from proxy.documents.fields import Field
from proxy.lang.cel.tree import CelNode
from proxy.lang.cel.values import Value, no_overload
from proxy.model.scope import Scope
from proxy.policy.environment import Environment


class CallSite(NamedTuple):
    env: Environment
    field: Field
    entry: str
    """The lookup's name in errors and annotations: that of the enclosing variable, or else of the function."""
    arguments: list[CelNode]
    """The receiver first. A library may replace one with the form that it wants to be given."""

    def check_outgoing(self, scope: Scope) -> None:
        """Which of the expression's reads reached an argument is not known, so all of them count."""
        if any(argument.fetches or argument.locals for argument in self.arguments[1:]):
            self.env.access.check_outgoing(self.entry, scope.run.taint)


def text_pairs(function: str, entries: dict[Value, Value]) -> list[tuple[str, str]]:
    for key, value in entries.items():
        if type(key) is not str or type(value) is not str:
            raise no_overload(function, key, value)
    return sorted(entries.items())
