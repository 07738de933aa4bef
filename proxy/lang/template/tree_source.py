"""Writes the function that builds a text, a list or a map round its placeholders. They are read in written order."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain
from typing import Final, NamedTuple

from proxy.lang.codegen import Source
from proxy.lang.template.nested import LONGEST_UNCOUNTED, filled_text
from proxy.model.build_budget import Budget
from proxy.model.errors import EvaluationError
from proxy.model.scope import Reader, Scope
from proxy.values.json import Json

_FREE_PARTS: Final = 16
"""A tree of so few parts takes about one step of work."""
_PARTS_A_FUNCTION: Final = 64
"""While Python compiles a function, it takes about 10 KB for each part."""


class _TreeFunction(Source):
    def __init__(self, bounded: bool) -> None:
        super().__init__("scope")
        self._bounded = bounded
        if bounded:
            self.line("small = True")

    def leaf(self, name: str) -> str:
        if self._bounded:
            is_long, nests = f"len({name}) > {LONGEST_UNCOUNTED}", f"type({name}) in {self.const((dict, list))}"
            self.line(f"if {is_long} if type({name}) is str else {nests}: small = False")
        return name


class TreePart(NamedTuple):
    emit: Callable[[_TreeFunction], str]
    """Writes its code, and gives the name of its value."""
    size: int = 1


def constant(value: Json) -> TreePart:
    return TreePart(lambda source: source.const(value))


def read_by(read: Reader) -> TreePart:
    return TreePart(lambda source: source.assign(f"{source.const(read)}(scope)"))


def reading(read: Reader, place: str) -> TreePart:
    """A placeholder, for `value_of`, `converted` or `text_of`. Its errors tell of this place."""

    def emit(source: _TreeFunction) -> str:
        name = source.variable()
        source.line(f"try: {name} = {source.const(read)}(scope)")
        source.line(f"except {source.const(EvaluationError)} as error: error.within({source.const(place)}); raise")
        return name

    return TreePart(emit)


def value_of(part: TreePart) -> TreePart:
    return TreePart(lambda source: source.leaf(part.emit(source)), part.size)


def converted(convert: Callable[[Json, Scope], Json], part: TreePart) -> TreePart:
    call = TreePart(lambda source: source.assign(f"{source.const(convert)}({part.emit(source)}, scope)"), part.size + 1)
    return value_of(call)


def text_of(pieces: Iterable[str | TreePart]) -> TreePart:
    parts = [constant(piece) if isinstance(piece, str) else _filled(piece) for piece in pieces if piece]
    return _joined(parts, lambda source, names: source.leaf(source.assign('f"{' + "}{".join(names) + '}"')), "".join)


def list_of(items: Iterable[TreePart]) -> TreePart:
    return _joined(list(items), lambda source, names: source.assign(f"[{', '.join(names)}]"), _one_list)


def map_of(members: Iterable[tuple[TreePart, TreePart]]) -> TreePart:
    parts = [_member(key, value) for key, value in members]
    return _joined(parts, lambda source, names: source.assign("{" + ", ".join(names) + "}"), _one_map)


def reader_of(part: TreePart, *, bounded: bool = False) -> Reader:
    """`bounded` is for several placeholders. Each may share one large value, which a reader then meets many times."""
    source = _TreeFunction(bounded)
    name = part.emit(source)
    if part.size > _FREE_PARTS:
        source.line(f"scope.spend({source.const(part.size)})")
    if bounded:
        # With only short texts filled in, the tree is about as large as the policy that holds it.
        source.line(f"if not small: {source.const(Budget)}().charge({name}, scope)")
    source.line(f"return {name}")
    return source.build()


def _filled(part: TreePart) -> TreePart:
    def emit(source: _TreeFunction) -> str:
        name = part.emit(source)
        is_other = f"type({name}) is not str or len({name}) > {LONGEST_UNCOUNTED}"
        source.line(f"if {is_other}: {name} = {source.const(filled_text)}({name}, scope)")
        return name

    return TreePart(emit, part.size)


def _member(key: TreePart, value: TreePart) -> TreePart:
    return TreePart(lambda source: f"{key.emit(source)}: {value.emit(source)}", key.size + value.size)


def _joined(
    parts: Sequence[TreePart], write: Callable[[_TreeFunction, list[str]], str], combine: Callable[[list[Json]], Json]
) -> TreePart:
    """`write` makes one value of some parts. Many parts are built in batches, whose values `combine` joins."""

    def whole(batch: Sequence[TreePart]) -> TreePart:
        size = 1 + sum(part.size for part in batch)
        return TreePart(lambda source: write(source, [part.emit(source) for part in batch]), size)

    if (single := whole(parts)).size <= _PARTS_A_FUNCTION:
        return single
    readers = [reader_of(whole(batch)) for batch in _batches(parts)]

    return value_of(read_by(lambda scope: combine([read(scope) for read in readers])))


def _batches(parts: Sequence[TreePart]) -> Iterator[list[TreePart]]:
    batch: list[TreePart] = []
    size = 0
    for part in parts:
        if size >= _PARTS_A_FUNCTION:
            yield batch
            batch, size = [], 0
        batch.append(part)
        size += part.size
    yield batch


def _one_list(lists: list[list[Json]]) -> list[Json]:
    return list(chain.from_iterable(lists))


def _one_map(maps: list[dict[str, Json]]) -> dict[str, Json]:
    return {key: value for each in maps for key, value in each.items()}
