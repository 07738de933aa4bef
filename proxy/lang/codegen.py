"""Builds a Python function line by line.

Only our own words and generated names go into the source. Every value from a policy is passed in by `const`.
"""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from types import CodeType, FunctionType
from typing import Any, Final

MAX_DEPTH: Final = 14
"""Python refuses more than 20 nested loops and `try` blocks. Past this depth, continue in a new function."""
_LONGEST_REMEMBERED: Final = 2048
"""The cache outlives policies, so it takes only the short sources that many of them share."""
_WORD: Final = re.compile(r"\w+")


class Source:
    def __init__(self, *parameters: str) -> None:
        self._lines = [f"def generated({', '.join(parameters)}):"]
        self._constants: dict[str, Any] = {"__builtins__": __builtins__}
        self._names: dict[int, str] = {}
        self._variables = 0
        self.depth = 1

    def const(self, value: object) -> str:
        """A name by which the function can reach a value."""
        name = self._names.get(id(value))
        if name is None:
            name = self._names[id(value)] = f"c{len(self._constants)}"
            self._constants[name] = value
        return name

    def constant_value(self, name: str, otherwise: object = None) -> Any:
        """The value that `const` gave this name to."""
        return self._constants.get(name, otherwise)

    def variable(self) -> str:
        self._variables += 1
        return f"v{self._variables}"

    def line(self, code: str) -> None:
        self._lines.append(" " * self.depth + code)

    def assign(self, code: str) -> str:
        """The name of a new variable that holds the code's value."""
        name = self.variable()
        self.line(f"{name} = {code}")
        return name

    @contextmanager
    def block(self, header: str) -> Iterator[None]:
        self.line(f"{header}:")
        self.depth += 1
        length = len(self._lines)
        yield
        if len(self._lines) == length:
            self.line("pass")
        self.depth -= 1

    @contextmanager
    def declaring(self, name: str) -> Iterator[None]:
        """The variable is None at the start of these lines, if they mention it."""
        start, indent = len(self._lines), " " * self.depth
        yield
        if name in _WORD.findall("\n".join(self._lines[start:])):
            self._lines.insert(start, f"{indent}{name} = None")

    def build(self) -> Callable[..., Any]:
        # Each function gets its own copy of the code, since the interpreter specialises code to its globals.
        source = "\n".join(self._lines)
        code = _remembered(source).replace() if len(source) <= _LONGEST_REMEMBERED else _compiled(source)
        return FunctionType(code, self._constants)


def _compiled(source: str) -> CodeType:
    module = compile(source, "<policy>", "exec")
    return next(constant for constant in module.co_consts if isinstance(constant, CodeType))


_remembered: Final = lru_cache(maxsize=1024)(_compiled)
