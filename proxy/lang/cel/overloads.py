"""How a library declares its functions."""

from collections.abc import Callable, Iterable, Sequence
from itertools import product
from typing import Any, NamedTuple, TypeVar

from proxy.lang.cel.values import Value, no_overload
from proxy.model.scope import Scope

F = TypeVar("F", bound=Callable[..., Any])


class Overload(NamedTuple):
    parameters: tuple[type, ...]
    """Exact classes, or `object` for any value. A method's receiver comes first."""
    run: Callable[..., Any]
    returns: type
    scoped: bool = False
    """Whether `run` takes the scope first. One that does not is quick and pure, and may run at compile time."""
    fetches: bool = False

    def may_take(self, kinds: Sequence[type]) -> bool:
        """Whether it can apply to arguments of these types, where `object` means not known yet."""
        return len(kinds) == len(self.parameters) and all(
            wanted is given or object in (wanted, given) for wanted, given in zip(self.parameters, kinds, strict=True)
        )


class Library(dict[str, list[Overload]]):
    """Overloads by name, likeliest first. A method's name starts with a dot."""

    def add(
        self,
        names: str,
        parameters: Sequence[type | tuple[type, ...]],
        returns: type,
        run: Callable[..., Any],
        *,
        scoped: bool = False,
        fetches: bool = False,
    ) -> None:
        """`names` are separated by spaces. A tuple among the parameters stands for each of its types."""
        for kinds in product(*(each if isinstance(each, tuple) else (each,) for each in parameters)):
            for name in names.split():
                self.setdefault(name, []).append(Overload(kinds, run, returns, scoped or fetches, fetches))

    def define(
        self, names: str, *parameters: type | tuple[type, ...], returns: type, scoped: bool = False
    ) -> Callable[[F], F]:
        def register(run: F) -> F:
            self.add(names, parameters, returns, run, scoped=scoped)
            return run

        return register


def merged(libraries: Iterable[Library]) -> Library:
    whole = Library()
    for library in libraries:
        for name, overloads in library.items():
            whole.setdefault(name, []).extend(overloads)
    return whole


def dispatch(scope: Scope, name: str, overloads: Sequence[Overload], *arguments: Value) -> Value:
    kinds = [type(argument) for argument in arguments]
    for overload in overloads:
        if overload.may_take(kinds):
            return overload.run(scope, *arguments) if overload.scoped else overload.run(*arguments)
    raise no_overload(name, *arguments)
