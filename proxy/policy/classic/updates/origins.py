"""Which parts of a request a piece of a rule reads, through its variables and loops. It is told from the text alone."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Final, NamedTuple

from proxy.lang.jmespath.syntax import HOLE, hole
from proxy.lang.template.known_names import ELEMENT
from proxy.values.json import Json, dig, text_at

_PLACEHOLDER: Final = re.compile(r"(?<!\\)\{\{((?:\{[^{}]*+\}|[^{}])*+)\}\}")
_NAME: Final = r'(?:[A-Za-z_]\w*+|"(?:\\.|[^"\\])*+")'
_LITERAL: Final = r"'(?:\\.|[^'\\])*+'|`(?:\\.|[^`\\])*+`"
_TOKEN: Final = re.compile(rf"{_LITERAL}|(?:@\s*+\.|(?P<dot>\.))?\s*+(?P<path>{_NAME}(?:\s*+\.\s*+{_NAME})*+)")
_STEP: Final = re.compile(_NAME)
_SERVICE_ACCOUNT: Final = ("serviceAccountName", "serviceAccountNamespace")
_OF_THE_WRITE: Final = ("oldObject", "userInfo", "roles", "clusterRoles", "options", "dryRun", "uid")


class Input(NamedTuple):
    """A plain path that an expression follows."""

    loop: int | None
    """The level of the element that it starts from, or None for the object."""
    keys: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class Provenance:
    content: bool = False
    """Whether it reads the new object."""
    write: bool = False
    """Whether it reads who writes, how, or what is replaced."""
    inputs: frozenset[Input] = frozenset()
    words: frozenset[str] = frozenset()
    """The fields and functions that it names."""
    expressions: frozenset[str] = frozenset()

    def __or__(self, other: "Provenance") -> "Provenance":
        content, write = self.content or other.content, self.write or other.write
        inputs, expressions = self.inputs | other.inputs, self.expressions | other.expressions
        return Provenance(content, write, inputs, self.words | other.words, expressions)


@dataclass(frozen=True, slots=True)
class Origins:
    """The origins of the variables that are visible at one place in a rule."""

    entries: Mapping[str, Provenance] = field(default_factory=dict)
    lists: tuple[Provenance, ...] = ()
    """Of the enclosing loops, outermost first."""

    def with_context(self, context: Json) -> "Origins":
        origins = self
        for entry in context or ():
            origin = origins.of_tree(entry)
            # With a `value`, the expression runs over that value and not over the rule's variables.
            if dig(entry, "variable", "value") is None:
                origin |= origins.of_expression(text_at(entry, "variable", "jmesPath"))
            # What is fetched about the object's namespace, such as a freeze, says nothing of the object.
            if not dig(entry, "variable") and origin.inputs == {Input(None, ("metadata", "namespace"))}:
                origin = replace(origin, content=False)
            origins = replace(origins, entries={**origins.entries, entry["name"]: origin})
        return origins

    def with_loop(self, expression: str) -> "Origins":
        whole = self.of_expression(expression)
        return replace(self, lists=(*self.lists, Provenance(whole.content, whole.write, words=whole.words)))

    def of_tree(self, value: Json) -> Provenance:
        """Of the placeholders in a value."""
        return self._of_texts(_texts(value), first=1)

    def of_expression(self, text: str) -> Provenance:
        return self._of_texts([text], first=0)

    def _of_texts(self, texts: Iterable[str], first: int) -> Provenance:
        """`first` is 0 if a text is an expression itself, and 1 if only its placeholders are."""
        parts = [_unnested(text) for text in texts]
        expressions = [each for unnested in parts for each in unnested[first:]]
        written = frozenset(_written(each, unnested) for unnested in parts for each in unnested[first:])
        words: set[str] = set()
        roots = {Provenance(content=True)} if any(each.strip("- ") == "@" for each in expressions) else set()
        for expression in expressions:
            for token in _TOKEN.finditer(expression):
                path = tuple(step.strip('"') for step in _STEP.findall(token["path"] or ""))
                words.update(path)
                if path and not token["dot"]:
                    roots.add(self._of_path(path))
        return Provenance(
            any(root.content for root in roots),
            any(root.write for root in roots),
            frozenset().union(*(root.inputs for root in roots)),
            frozenset(words).union(*(root.words for root in roots)),
            written.union(*(root.expressions for root in roots)),
        )

    def _of_path(self, path: tuple[str, ...]) -> Provenance:
        name = path[0]
        if name in self.entries:
            return self.entries[name]
        if path[:2] == ("request", "object"):
            return Provenance(content=True, inputs=frozenset({Input(None, path[2:])}))
        if name == "request":
            return Provenance(write=len(path) == 1 or path[1] in _OF_THE_WRITE)
        if element := ELEMENT.fullmatch(name):
            level = int(element["level"]) if element["level"] else len(self.lists) - 1
            if 0 <= level < len(self.lists):
                return replace(
                    self.lists[level], inputs=frozenset(() if element["index"] else {Input(level, path[1:])})
                )
        return Provenance(content=name == "images", write=name in _SERVICE_ACCOUNT)


def _texts(value: Json) -> Iterator[str]:
    if type(value) is str:
        yield value
    elif type(value) in (dict, list):
        for part in (*value, *value.values()) if type(value) is dict else value:
            yield from _texts(part)


def _unnested(text: str) -> list[str]:
    """The text without its placeholders, and then the expression of each without those inside it."""
    expressions: list[str] = []

    def take(placeholder: re.Match[str]) -> str:
        expressions.append(placeholder[1])
        return hole(len(expressions))

    count = 1
    while count:
        text, count = _PLACEHOLDER.subn(take, text)
    return [text, *expressions]


def _written(bare: str, unnested: list[str]) -> str:
    """One of the expressions, with its placeholders back in it."""
    return HOLE.sub(lambda inner: f"{{{{ {_written(unnested[int(inner[1])], unnested)} }}}}", bare).strip("- \n")
