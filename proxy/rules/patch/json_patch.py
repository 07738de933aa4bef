"""JSON Patch (RFC 6902): applying one without touching the input, and making one from two documents."""

from collections.abc import Iterable
from functools import lru_cache
from operator import length_hint
from typing import Final, NamedTuple

from proxy.model.build_budget import CHARACTERS_PER_VALUE, MAX_MADE_VALUES
from proxy.model.errors import EvaluationError
from proxy.values.json import MISSING, Json, type_name

OPERATIONS: Final = ("add", "remove", "replace", "move", "copy", "test")
MAX_PATH_DEPTH: Final = 200
_FEW_OPERATIONS: Final = 4
_LONGEST_REMEMBERED: Final = 256
_SMALL_NUMBERS: Final = {str(number): number for number in range(32)}


class FailedTest(EvaluationError):
    """A `test` operation found another value."""


def apply_patch(document: Json, operations: Iterable[Json], *, lenient: bool = False, api_server: bool = False) -> Json:
    """The patched document. It shares all that did not change with the input.

    `lenient` gives Kyverno's dialect: `add` creates missing parents, `remove` ignores what is absent, and a negative
    index counts from the end. `api_server` gives the dialect in which a webhook's patch is read: negative indexes
    again, and `replace` may name a new key.
    """
    editor = _Editor(document, lenient, api_server, length_hint(operations, _FEW_OPERATIONS + 1) > _FEW_OPERATIONS)
    for number, operation in enumerate(operations, 1):
        try:
            editor.perform(operation)
        except _Refused as refusal:
            raise EvaluationError(f"JSON patch operation {number} failed", str(refusal)) from None
    return editor.root


def diff(before: Json, after: Json) -> list[Json]:
    """The operations that turn one document into the other."""
    operations: list[Json] = []
    if before is not after:
        _diff(before, after, "", operations)
    return operations


def same(left: Json, right: Json) -> bool:
    """Equality of JSON values, where true is not 1."""
    if left is right:
        return True
    kind = type(left)
    if kind is dict:
        if type(right) is not dict or len(left) != len(right):
            return False
        for key, value in left.items():
            other = right.get(key, MISSING)
            if value is not other and not same(value, other):
                return False
        return True
    if kind is list:
        return type(right) is list and len(left) == len(right) and all(map(same, left, right))
    return kind is not bool and type(right) is not bool and bool(left == right)


def escape(key: str) -> str:
    """A key as one segment of a JSON pointer."""
    return key.replace("~", "~0").replace("/", "~1")


def _diff(before: Json, after: Json, path: str, operations: list[Json]) -> None:
    kind = type(after)
    if kind is dict and type(before) is dict:
        added = 0
        for key, value in after.items():
            old = before.get(key, MISSING)
            if old is value:
                continue
            place = f"{path}/{escape(key) if '/' in key or '~' in key else key}"
            if old is MISSING:
                added += 1
                operations.append({"op": "add", "path": place, "value": value})
            elif type(value) is not str:
                _diff(old, value, place, operations)
            elif value != old:
                operations.append({"op": "replace", "path": place, "value": value})
        if len(before) + added > len(after):
            operations.extend({"op": "remove", "path": f"{path}/{escape(key)}"} for key in before if key not in after)
    elif kind is list and type(before) is list:
        _diff_lists(before, after, path, operations)
    elif not same(before, after):
        operations.append({"op": "replace", "path": path, "value": after})


def _diff_lists(before: list[Json], after: list[Json], path: str, operations: list[Json]) -> None:
    """Walks both lists once, and spends their difference in length where the items stop being alike."""
    source, size = 0, len(before)
    growth = len(after) - size
    for index, item in enumerate(after):
        if source < size and before[source] is item:
            source += 1
            continue
        while growth < 0 and not _alike(before[source], item):
            operations.append({"op": "remove", "path": f"{path}/{index}"})
            source += 1
            growth += 1
        if growth > 0 and (source == size or not _alike(before[source], item)):
            operations.append({"op": "add", "path": f"{path}/{index}", "value": item})
            growth -= 1
        else:
            if before[source] is not item:
                _diff(before[source], item, f"{path}/{index}", operations)
            source += 1
    if growth:
        left_over = reversed(range(len(after), len(after) - growth))
        operations.extend({"op": "remove", "path": f"{path}/{index}"} for index in left_over)


def _alike(left: Json, right: Json) -> bool:
    """A cheap guess that two items are versions of one. A wrong guess only makes the patch longer."""
    if left is right:
        return True
    if type(left) is dict and type(right) is dict and "name" in left:
        return bool(left["name"] == right.get("name"))
    return bool(left == right)


class _Refused(Exception):
    """Why an operation cannot be performed."""


class _NoSuchPath(_Refused):
    """The path names nothing."""


class _Pointer(NamedTuple):
    segments: tuple[str, ...]
    way: tuple[str | int, ...]
    """A guess of the key or index at each step to the parent. Nearly every small number is an index."""


class _Editor:
    """Copies the maps and lists on the way to each change.

    With `keeps_copies` it copies each only once, and edits that copy from then on. For a few operations, to remember
    the copies would cost more than to make them again.
    """

    __slots__ = ("_api_server", "_copies", "_lenient", "_made", "root")

    def __init__(self, document: Json, lenient: bool, api_server: bool, keeps_copies: bool) -> None:
        self.root = document
        self._lenient = lenient
        self._api_server = api_server
        self._copies: dict[int, Json] | None = {} if keeps_copies else None
        self._made = 0

    def perform(self, operation: Json) -> None:
        if type(operation) is not dict:
            raise _Refused(f"expected a map, found {type_name(operation)}")
        name = operation.get("op")
        if name not in OPERATIONS:
            raise _Refused(f"op must be one of {', '.join(OPERATIONS)}")
        path = _path_in(operation, "path")
        value = operation.get("value", MISSING)
        if value is MISSING and name in ("add", "replace", "test"):
            raise _Refused(f"{name} needs a value")
        try:
            if name == "add":
                self._add(path, value, self._lenient)
            elif name == "remove":
                self._remove(path)
            elif name == "replace":
                self._replace(path, value)
            elif name == "test":
                self._test(path.segments, value, operation["path"])
            else:
                self._transfer(_path_in(operation, "from"), path, move=name == "move")
        except _Refused as refusal:
            if not (self._lenient and name == "remove" and type(refusal) is _NoSuchPath):
                raise _Refused(f"{name} {operation['path']}: {refusal}") from None

    def _add(self, path: _Pointer, value: Json, create: bool = False) -> None:
        if not (segments := path.segments):
            self.root = value
            return
        parent, key = self._parent(path, create), segments[-1]
        if type(parent) is dict:
            parent[key] = value
        elif key == "-":
            parent.append(value)
        else:
            parent.insert(self._index(key, len(parent) + 1), value)

    def _remove(self, path: _Pointer) -> None:
        if not (segments := path.segments):
            raise _Refused("the whole document cannot be removed")
        self._get(segments)  # Nothing is copied for a path that is absent.
        parent = self._parent(path)
        del parent[self._place(parent, segments[-1])]

    def _replace(self, path: _Pointer, value: Json) -> None:
        if segments := path.segments:
            parent = self._parent(path)
            new_key_allowed = self._api_server and type(parent) is dict
            parent[segments[-1] if new_key_allowed else self._place(parent, segments[-1])] = value
        else:
            self.root = value

    def _test(self, path: tuple[str, ...], expected: Json, pointer: str) -> None:
        parent = self._get(path[:-1])
        # As in Kubernetes, a key that is absent passes a test for null.
        found = parent.get(path[-1]) if path and type(parent) is dict else self._get(path)
        if not same(found, expected):
            raise FailedTest("a JSON patch test failed", f"{pointer} holds another value")

    def _transfer(self, source: _Pointer, path: _Pointer, *, move: bool) -> None:
        value, depth = self._get(source.segments), len(source.segments)
        if not move:
            self._share(value)
        elif len(path.segments) > depth and path.segments[:depth] == source.segments:
            raise _Refused("a value cannot move into itself")
        else:
            self._remove(source)
        self._add(path, value)

    def _share(self, value: Json) -> None:
        """The value is about to stand in two places, so none of it may be edited in place any more."""
        copies, pending = self._copies or {}, [value]
        while pending:
            value = pending.pop()
            if type(value) in (dict, list):
                copies.pop(id(value), None)
                self._count(len(value))
                pending.extend((*value, *value.values()) if type(value) is dict else value)
            elif type(value) is str:
                self._count(len(value) // CHARACTERS_PER_VALUE)

    def _count(self, values: int) -> None:
        self._made += values
        if self._made > MAX_MADE_VALUES:
            raise _Refused(f"the patch makes more than {MAX_MADE_VALUES} values")

    def _get(self, path: tuple[str, ...]) -> Json:
        value = self.root
        for segment in path:
            is_key = type(value) is dict and segment in value
            value = value[segment if is_key else self._place(value, segment)]
        return value

    def _parent(self, path: _Pointer, create: bool = False) -> Json:
        """Our own copy of the map or list that holds the path's last segment."""
        node = self.root = self._own(self.root)
        copies = self._copies
        for depth, place in enumerate(path.way):
            try:
                child = node[place].copy() if copies is None else self._own(node[place])
            except (LookupError, TypeError, AttributeError, _NoSuchPath):
                segment, following = path.segments[depth : depth + 2]
                place = self._make_place(node, segment, following) if create else self._place(node, segment)
                child = self._own(node[place])
            node[place] = child
            node = child
        return node

    def _own(self, node: Json) -> Json:
        if type(node) is not dict and type(node) is not list:
            raise _NoSuchPath(f"the path leads through {type_name(node)}")
        if self._copies is None:
            return node.copy()
        if id(node) not in self._copies:
            node = node.copy()
            self._copies[id(node)] = node
        return node

    def _make_place(self, node: Json, segment: str, following: str) -> str | int:
        """Like `_place`, but an absent or null child becomes the container that the following segment implies."""
        if type(node) is dict:
            place: str | int = segment
            node.setdefault(segment, None)
        else:
            wanted = len(node) if segment == "-" or (segment == "-1" and not node) else _number(segment)
            if wanted is not None and wanted >= len(node):
                node.extend(self._nulls(wanted + 1 - len(node)))
            place = len(node) - 1 if segment == "-" else self._index(segment, len(node))
        if node[place] is None:
            index = 0 if following == "-" else _number(following)
            node[place] = {} if index is None else self._nulls(max(index, 0))
        return place

    def _nulls(self, count: int) -> list[Json]:
        self._count(count)
        return [None] * count

    def _place(self, node: Json, segment: str) -> str | int:
        """The key or index of an existing child."""
        if type(node) is list:
            return self._index(segment, len(node))
        if type(node) is not dict:
            raise _NoSuchPath(f"the path leads through {type_name(node)}")
        if segment not in node:
            raise _NoSuchPath(f'there is no key "{segment}"')
        return segment

    def _index(self, segment: str, places: int) -> int:
        index = _number(segment)
        if index is None or (index < 0 and not (self._lenient or self._api_server)):
            raise _Refused(f'"{segment}" is not an index of a list')
        if not -places <= index < places:
            raise _NoSuchPath(f"index {index} is out of range")
        return index % places


def _number(segment: str) -> int | None:
    digits = segment.removeprefix("-")
    return int(segment) if digits.isascii() and digits.isdigit() and len(digits) < 19 else None


def _path_in(operation: dict[str, Json], member: str) -> _Pointer:
    pointer = operation.get(member)
    if type(pointer) is str and len(pointer) <= _LONGEST_REMEMBERED:
        return _remembered_path(pointer, member)
    return _path(pointer, member)


def _path(pointer: Json, member: str) -> _Pointer:
    if type(pointer) is not str or pointer[:1] not in ("", "/"):
        raise _Refused(f'{member} must be a string that starts with "/"')
    segments = pointer.split("/")[1:]
    if len(segments) > MAX_PATH_DEPTH:
        raise _Refused(f"{member} is more than {MAX_PATH_DEPTH} levels deep")
    if "~" in pointer:
        segments = [segment.replace("~1", "/").replace("~0", "~") for segment in segments]
    return _Pointer(tuple(segments), tuple([_SMALL_NUMBERS.get(segment, segment) for segment in segments[:-1]]))


_remembered_path: Final = lru_cache(maxsize=256)(_path)
