"""Documents from YAML and JSON files, each of which can say on what line a field stands.

PyYAML is imported where it is first needed, since every command imports this module.
"""

import io
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Final, NamedTuple

from proxy.values.json import Json, list_at, text_at
from proxy.values.suggest import suggestion

if TYPE_CHECKING:
    from proxy.documents.yaml_reader import Parsed, SourcePosition

SUFFIXES: Final = (".yaml", ".yml", ".json")

Steps = Sequence[str | int]


class InputError(Exception):
    """Something that the user gave cannot be used. The message names the place and the cause."""


class DocumentLimits(NamedTuple):
    max_depth: int = 200
    max_alias_growth: int = 100


DEFAULT_LIMITS: Final = DocumentLimits()


class _Lines:
    """The lines of one input, which is read a second time if an error needs them."""

    def __init__(self, read: Callable[[], bytes], limits: DocumentLimits) -> None:
        self._read = read
        self._limits = limits
        self._places: dict[str | int, SourcePosition] | None = None

    def find(self, path: Steps) -> int:
        """The line of the deepest part of the path that exists, or 0."""
        from proxy.documents.yaml_reader import read_places

        if self._places is None:
            try:
                self._places = read_places(self._read(), self._limits.max_depth)
            except OSError:
                self._places = {}
        line, places = 0, self._places
        for step in path:
            if step not in places:
                break
            line, places = places[step]
        return line


class Document:
    __slots__ = ("_is_part", "_lines", "_path", "line", "source", "value", "warnings")

    def __init__(self, value: Json, source: str, line: int = 0, lines: _Lines | None = None, path: Steps = ()) -> None:
        self.value = value
        self.source = source
        self.line = line
        """Where it starts, or 0 for an object that came from no file."""
        self.warnings: Sequence[str] = ()
        """Each names a repeated key, of which the last value was kept."""
        self._lines = lines
        self._path = path
        self._is_part = False

    def line_of(self, path: Steps = ()) -> int:
        return (self._lines.find((*self._path, *path)) if self._lines else 0) or self.line

    @property
    def start_line(self) -> int:
        """`line_of()`, but the file is read again only for a part of a document."""
        return self.line_of() if self._is_part else self.line

    def where(self, path: Steps = ()) -> str:
        line = self.line_of(path)
        return f"{self.source}:{line}" if line else self.source

    def part(self, *path: str | int) -> "Document":
        """The value at a path, as a document of its own."""
        value = self.value
        for step in path:
            value = value[step]
        part = Document(value, self.source, self.line, self._lines, (*self._path, *path))
        part._is_part = True
        return part


def _is_list(value: Json) -> bool:
    return text_at(value, "kind").endswith("List") and type(value.get("items", 0)) in (list, type(None))


def _is_judged_object(value: Json) -> bool:
    """Whether it is an object that policies judge, and not a policy or another file that steers us."""
    group = text_at(value, "apiVersion").partition("/")[0]
    steers = group.endswith("kyverno.io") or group == "admissionregistration.k8s.io"
    return bool(group and text_at(value, "kind")) and not steers and not _is_list(value)


def _refuse_repeated_keys(parsed: "Parsed") -> None:
    """An object that is only judged keeps the last value, which is what kubectl sends. Charts often repeat a label."""
    items = list_at(parsed.value, "items") if _is_list(parsed.value) else []
    for repeat in parsed.repeated:
        match repeat.owner:
            case ("items", int(index), *_) if index < len(items):
                holder, path = items[index], repeat.owner[:2]
            case _:
                holder, path = parsed.value, ()
        if repeat.starts_an_object(path) or not _is_judged_object(holder):
            raise repeat.error()


def _without_lists(document: Document) -> Iterator[Document]:
    value = document.value
    if not _is_list(value):
        if value is not None:
            yield document
        return
    kind = value["kind"]
    for index in range(len(value["items"] or ())):
        item = document.part("items", index)
        if kind != "List" and type(item.value) is dict:
            # The API server leaves the type out of the items of a PodList.
            item.value = {"apiVersion": value.get("apiVersion"), "kind": kind.removesuffix("List"), **item.value}
        yield from _without_lists(item)


def _documents(
    stream: io.BufferedReader, size: int, source: str, lines: _Lines, limits: DocumentLimits
) -> Iterator[Document]:
    from proxy.documents.yaml_reader import YamlError, read_values

    values: Iterable[Parsed]
    try:
        if stream.peek().lstrip().startswith(b"{"):
            from proxy.documents.json_reader import read_objects

            data = stream.read()
            values = read_objects(data, limits.max_depth) or read_values(data, len(data), *limits)
        else:
            values = read_values(stream, size, *limits)
        for parsed in values:
            _refuse_repeated_keys(parsed)
            warnings = [f"{source}:{each.line}: {each.error().cause}" for each in parsed.repeated]
            for document in _without_lists(Document(parsed.value, source, parsed.line, lines, parsed.path)):
                document.warnings, warnings = warnings, []
                yield document
    except YamlError as error:
        raise InputError(f"{Document(None, source, error.line).where()}: {error.cause}") from None


def parse_documents(data: bytes, source: str, limits: DocumentLimits = DEFAULT_LIMITS) -> Iterator[Document]:
    """The documents that are not empty, with the items of a List in its place."""
    return _documents(io.BufferedReader(io.BytesIO(data)), len(data), source, _Lines(lambda: data, limits), limits)


def stream_documents(
    stream: io.BufferedReader, source: str, limits: DocumentLimits = DEFAULT_LIMITS
) -> Iterator[Document]:
    """As `parse_documents`, for a pipe. It cannot be read again, so a document knows only its first line."""
    return _documents(stream, 0, source, _Lines(bytes, limits), limits)


def read_documents(path: Path | str, limits: DocumentLimits = DEFAULT_LIMITS) -> Iterator[Document]:
    """As `parse_documents`, holding one YAML document in memory at a time."""
    path = Path(path)
    try:
        with path.open("rb") as stream:
            lines = _Lines(path.read_bytes if stream.seekable() else bytes, limits)
            yield from _documents(stream, os.fstat(stream.fileno()).st_size, str(path), lines, limits)
    except OSError as error:
        raise unreadable(path, error) from None


def unreadable(path: Path, error: OSError) -> InputError:
    near = ""
    if isinstance(error, FileNotFoundError) and os.access(path.parent, os.R_OK):
        near = " where this link points" if path.is_symlink() else suggestion(path.name, os.listdir(path.parent))
    return InputError(f"{path}: {(error.strerror or 'cannot be read').lower()}{near}")


def find_files(paths: Iterable[Path | str], wanted: Callable[[str], bool] | None = None) -> list[Path]:
    """The files that are named, and those below the folders that are named, each once and in a fixed order.

    Without `wanted`, a folder gives its YAML and JSON files and hidden names are passed over. That also leaves out
    the `..data` folders that the files of a mounted volume link to. With `wanted`, it gives each file whose name
    that accepts, in hidden folders too.
    """
    seen: set[tuple[int, int]] = set()
    found: list[Path] = []
    waiting = [Path(path) for path in paths][::-1]
    while waiting:
        path = waiting.pop()
        if "\0" in str(path):
            raise InputError(f"{path}: this is not a file name")
        try:
            status = path.stat()
            if (status.st_dev, status.st_ino) in seen:
                continue
            seen.add((status.st_dev, status.st_ino))
            if path.is_dir():
                with os.scandir(path) as entries:
                    names = sorted((entry.name for entry in entries if _is_followed(entry, wanted)), reverse=True)
                waiting += (path / name for name in names)
            else:
                found.append(path)
        except OSError as error:
            raise unreadable(path, error) from None
    return found


def _is_followed(entry: os.DirEntry[str], wanted: Callable[[str], bool] | None) -> bool:
    name = entry.name
    if wanted is not None:
        return name != ".git" if entry.is_dir() else wanted(name)
    return not name.startswith(".") and (entry.is_dir() or name.lower().endswith(SUFFIXES))


def parse_yaml(
    text: str, limits: DocumentLimits = DEFAULT_LIMITS, *, unique_keys: bool = False, long_integers: bool = False
) -> Json:
    """The first document of a text, or None. Raises ValueError.

    With `long_integers`, one past 64 bits keeps its digits, where kubectl would round it.
    """
    from proxy.documents.yaml_reader import read_values
    from proxy.documents.yaml_scalars import plain_value, unrounded_value

    data = text.encode()
    read_plain = unrounded_value if long_integers else plain_value
    for parsed in read_values(data, len(data), *limits, split_lists=False, read_plain=read_plain):
        if unique_keys and parsed.repeated:
            raise parsed.repeated[0].error()
        return parsed.value
    return None


def dump_yaml(value: Json, *, sort_keys: bool = False) -> str:
    from proxy.documents.yaml_writer import write_yaml

    return write_yaml(value, sort_keys)
