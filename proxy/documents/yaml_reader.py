"""JSON values built straight from libyaml's events, a document at a time."""

from collections.abc import Callable, Iterator, Sequence
from typing import IO, Any, Final, NamedTuple

import yaml

from proxy.documents.yaml_scalars import key_text, plain_value, tagged_value
from proxy.values.json import MISSING, Json

OWNER_STEPS: Final = 3

_REMEMBERED_SCALARS: Final = 4096
_STRAY: Final = "cannot start any token"
# libyaml reads ahead of the events, so it can reach its own, higher limit before we reach ours.
_LIBYAML_TOO_DEEP: Final = "exceeded maximum nesting depth"

# What the innermost open collection waits for, where that is not the value of an ordinary key.
_ITEM: Final = object()
_KEY: Final = object()
_MERGE: Final = object()


class YamlError(ValueError):
    def __init__(self, line: int, cause: str) -> None:
        super().__init__(f"line {line}: {cause}" if line else cause)
        self.line = line
        self.cause = cause


class RepeatedKey(NamedTuple):
    key: str
    first_line: int
    line: int
    owner: tuple[str | int, ...]
    """The way to its map, cut after OWNER_STEPS. That tells an item of a List from the maps inside the item."""

    def error(self) -> YamlError:
        cause = (
            f'the key "{self.key}" is repeated (lines {self.first_line} and {self.line}), so one value would be lost'
        )
        return YamlError(self.line, cause + ("; is a --- missing?" if self.starts_an_object(self.owner) else ""))

    def starts_an_object(self, path: tuple[str | int, ...]) -> bool:
        """Whether it shows that two objects have run together at this path."""
        return self.owner == path and self.key in ("apiVersion", "kind")


class Parsed(NamedTuple):
    value: Json
    line: int
    """The first line of its document, or its own for an item of a List."""
    path: tuple[str | int, ...]
    """The index of its document, and the way from there."""
    repeated: Sequence[RepeatedKey] = ()
    """The value holds the last of each. A key that `<<` brings in is no repeat."""


class SourcePosition(NamedTuple):
    """The line of a value (of its key, in a map), and the places of what it holds."""

    line: int
    children: "dict[str | int, SourcePosition]"


def too_deep(max_depth: int) -> str:
    return f"nested more than {max_depth} levels deep (max-depth)"


class _Anchors:
    """Anchored values, and a count of how much their aliases add to the input."""

    def __init__(self, size: int, max_depth: int, max_growth: int) -> None:
        self.values: dict[str, Json] = {}
        self._size = size
        self._max_depth = max_depth
        self._max_growth = max_growth
        self._added = 0

    def expand(self, alias: Any, depth: int) -> Json:
        value = self.values.get(alias.anchor, MISSING)
        if value is MISSING:
            raise ValueError(f"*{alias.anchor} names no finished anchor; a value that starts with * needs quotes")
        allowed = self._max_growth * max(self._size, alias.end_mark.index)
        level = [value]
        while level:
            inner: list[Json] = []
            for item in level:
                if type(item) in (dict, list):
                    if depth >= self._max_depth:
                        raise ValueError(too_deep(self._max_depth))
                    inner += item
                    if type(item) is dict:
                        inner += item.values()
                self._added += len(item) + 2 if type(item) in (str, dict, list) else 2
                if self._added > allowed:
                    raise ValueError(f"aliases make it over {self._max_growth} times as large (max-alias-growth)")
            level = inner
            depth += 1
        return value


def _merge(target: dict[str, Json], merged: Json) -> None:
    for source in reversed(merged) if type(merged) is list else (merged,):
        if type(source) is not dict:
            raise ValueError("<< takes a map or a list of maps")
        target.update(source)


def _is_core_list(document: dict[str, Json], items_start: Any) -> bool:
    """kubectl writes `items` before `kind`, but nothing else in the core group has that field."""
    is_list = str(document.get("kind", "List")).endswith("List")
    return is_list and document.get("apiVersion") == "v1" and items_start.anchor is None


def _repeated_key(key: str, first: Any, second: Any, enclosing: Sequence[tuple[Any, ...]]) -> RepeatedKey:
    owner = (len(outer) if awaited is _ITEM else awaited for outer, awaited, *_ in enclosing[1 : OWNER_STEPS + 1])
    return RepeatedKey(key, first.start_mark.line + 1, second.start_mark.line + 1, tuple(owner))


def _take_repeats(repeated: list[RepeatedKey], item: int) -> list[RepeatedKey]:
    """Removes those of the List's latest item, and gives them as seen from that item."""
    taken = []
    while repeated and repeated[-1].owner[:2] == ("items", item):
        last = repeated.pop()
        taken.append(last._replace(owner=last.owner[2:]))
    return taken[::-1]


def read_values(
    source: bytes | IO[bytes],
    size: int,
    max_depth: int,
    max_growth: int,
    *,
    split_lists: bool = True,
    read_plain: Callable[[str], Json] = plain_value,
) -> Iterator[Parsed]:
    """Each document. With `split_lists`, the objects of a `v1` List come one by one before it, and leave nulls in it.

    One flat loop, since it is most of what `apply` spends on a large file.
    """
    next_event: Any = yaml.CSafeLoader(source).get_event
    scalar, mapping_start, mapping_end = yaml.ScalarEvent, yaml.MappingStartEvent, yaml.MappingEndEvent
    sequence_start, sequence_end = yaml.SequenceStartEvent, yaml.SequenceEndEvent
    anchors = _Anchors(size, max_depth, max_growth)
    plain: dict[str, Json] = {}
    enclosing: list[tuple[Any, Any, str | None, dict[str, Any]]] = []
    key_events: dict[str, Any] = {}
    repeated: list[RepeatedKey] = []
    collection: Any = []
    awaited: Any = _ITEM
    list_items: Any = None
    first_line, index = 1, 0
    event: Any = None
    try:
        while True:
            event = next_event()
            kind = type(event)
            if kind is scalar:
                value = event.value
                if event.tag is not None:
                    value = tagged_value(event.tag, value)
                elif not event.style:
                    if value in plain:
                        value = plain[value]
                    elif value != "<<":
                        if len(plain) > _REMEMBERED_SCALARS:
                            plain.clear()
                        text = value
                        value = plain[text] = read_plain(text)
                    elif awaited is _KEY:
                        awaited = _MERGE
                        continue
                if event.anchor is not None:
                    anchors.values[event.anchor] = value
            elif kind is mapping_start or kind is sequence_start:
                if not enclosing:
                    first_line = event.start_mark.line + 1
                elif len(enclosing) >= max_depth:
                    raise ValueError(too_deep(max_depth))
                if event.anchor is not None:
                    anchors.values.pop(event.anchor, None)
                enclosing.append((collection, awaited, event.anchor, key_events))
                if kind is mapping_start:
                    collection, awaited, key_events = {}, _KEY, {}
                elif awaited == "items" and split_lists and len(enclosing) == 2 and _is_core_list(collection, event):
                    collection = list_items = []
                    awaited = _ITEM
                else:
                    collection, awaited = [], _ITEM
                continue
            elif kind is mapping_end or kind is sequence_end:
                value, own_keys = collection, key_events
                collection, awaited, anchor, key_events = enclosing.pop()
                if anchor is not None:
                    anchors.values[anchor] = value
                if collection is list_items and kind is mapping_end and "kind" in value:
                    item = len(list_items)
                    line = next(iter(own_keys.values())).start_mark.line + 1 if own_keys else first_line
                    yield Parsed(value, line, (index, "items", item), _take_repeats(repeated, item))
                    value = None
            elif kind is yaml.AliasEvent:
                value = anchors.expand(event, len(enclosing))
            elif kind is yaml.StreamEndEvent:
                return
            else:
                if kind is yaml.DocumentStartEvent:
                    first_line = event.end_mark.line + 1
                elif kind is yaml.DocumentEndEvent:
                    anchors.values.clear()
                    yield Parsed(collection.pop(), first_line, (index,), repeated)
                    index, repeated = index + 1, []
                continue

            if awaited is _KEY:
                awaited = value if type(value) is str else key_text(value)
                if awaited in key_events:
                    repeated.append(_repeated_key(awaited, key_events[awaited], event, enclosing))
                key_events[awaited] = event
            elif awaited is _ITEM:
                collection.append(value)
            elif awaited is _MERGE:
                _merge(collection, value)
                awaited = _KEY
            else:
                collection[awaited] = value
                awaited = _KEY
    except ValueError as error:
        raise YamlError(event.start_mark.line + 1, str(error)) from None
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 0
        if error.problem == _LIBYAML_TOO_DEEP:
            raise YamlError(line, too_deep(max_depth)) from None
        began = f" ({error.context} from line {error.context_mark.line + 1})" if error.context_mark else ""
        hint = "; indent with spaces, not tabs, and quote text that starts with ` or @" if _STRAY in str(error) else ""
        raise YamlError(line, f"not valid YAML: {error.problem}{began}{hint}") from None
    except yaml.reader.ReaderError as error:
        raise YamlError(0, f"not text: {error.reason} at byte {error.position}") from None


def read_places(source: bytes | IO[bytes], max_depth: int) -> dict[str | int, SourcePosition]:
    """The places of the documents, by index, as far as the input can be read."""
    root = SourcePosition(0, {})
    enclosing: list[tuple[SourcePosition, Any]] = []
    parent = root
    awaited: Any = _ITEM
    try:
        event: Any
        for event in iter(yaml.CSafeLoader(source).get_event, None):
            if isinstance(event, yaml.CollectionEndEvent):
                parent, awaited = enclosing.pop()
            elif isinstance(event, yaml.NodeEvent):
                place = SourcePosition(event.start_mark.line + 1, {})  # type: ignore[union-attr]
                if awaited is _ITEM:
                    parent.children[len(parent.children)] = place
                elif awaited is _KEY:
                    awaited = parent.children[getattr(event, "value", "")] = place
                else:
                    place, awaited = awaited, _KEY
                if isinstance(event, yaml.CollectionStartEvent):
                    if len(enclosing) > max_depth:
                        break
                    enclosing.append((parent, awaited))
                    parent, awaited = place, _KEY if isinstance(event, yaml.MappingStartEvent) else _ITEM
    except yaml.YAMLError:
        pass  # Whoever reads the values reports it.
    return root.children
