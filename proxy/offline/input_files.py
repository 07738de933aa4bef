"""Reading the files that a command names."""

import shlex
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Final

from proxy.documents.fields import Field, FieldError
from proxy.documents.files import (
    Document,
    DocumentLimits,
    InputError,
    find_files,
    parse_documents,
    read_documents,
    stream_documents,
)
from proxy.offline.kustomize import refuse_kustomized_objects
from proxy.values.json import Json, text_at, type_name

STDIN: Final = "-"
_STDIN_NAME: Final = "<stdin>"
_TOOL_GROUPS: Final = ("cli.kyverno.io/", "kustomize.config.k8s.io/", "chainsaw.kyverno.io/")


@contextmanager
def fields_of(document: Document) -> Iterator[Field]:
    """The document's root field. A complaint about any field becomes an error with its file and line."""
    try:
        yield Field(document.value)
    except FieldError as error:
        raise InputError(f"{document.where(error.problem.path)}: {error.problem}") from None


def any_case(field: Field, *known: str) -> Field:
    """A map with only these fields, which Kyverno's CLI reads in any letter case."""
    spellings = {name.lower(): name for name in known}
    written: dict[str, str] = {}
    for key in field.mapping():
        first = written.setdefault(spellings.get(key.lower(), key), key)
        if first != key:
            raise field[key].error(f'"{key}" repeats "{first}", so one value would be lost')
    return Field({name: field.value[key] for name, key in written.items()}, field.path).only(*known)


class InputFiles:
    def __init__(self, limits: DocumentLimits) -> None:
        self.limits = limits

    def files(self, paths: Iterable[Path | str]) -> list[Path]:
        return find_files(_local(path) for path in paths if path != STDIN)

    def documents(self, paths: Iterable[Path | str], kind: str = "") -> list[Document]:
        """All that the files, folders and `-` hold, or from files only those of one kind."""
        paths = list(paths)
        found = list(parse_documents(sys.stdin.buffer.read(), _STDIN_NAME, self.limits)) if STDIN in paths else []
        for file in self.files(paths):
            found += (each for each in read_documents(file, self.limits) if kind in ("", text_at(each.value, "kind")))
        return found

    def single(self, path: Path | str) -> Document:
        """The one document of a file. An empty file gives a null one."""
        first, *others = list(read_documents(path, self.limits)) or [Document(None, str(path))]
        if others:
            raise InputError(f"{others[0].where()}: this file must hold only one document")
        return first

    def resources(self, paths: Iterable[Path | str]) -> Iterator[Json]:
        return (document.value for document in self.manifests(paths))

    def manifests(self, paths: Iterable[Path | str]) -> Iterator[Document]:
        """Kubernetes objects, one at a time. Other documents are errors in a named file and passed over in a folder."""
        paths = list(paths)
        named = {Path(path) for path in paths}
        files = self.files(paths)
        refuse_kustomized_objects(named - {Path(STDIN)}, files)
        if STDIN in paths:
            yield from map(checked_resource, stream_documents(sys.stdin.buffer, _STDIN_NAME, self.limits))  # type: ignore[arg-type]
        for file in files:
            try:
                for document in read_documents(file, self.limits):
                    if file in named or _is_meant_as_resource(document.value):
                        yield checked_resource(document)
            except InputError as error:
                raise InputError(f"{error}{_how_to_render(file)}") from None


def _how_to_render(file: Path) -> str:
    """Empty unless the file is a template of a Helm chart."""
    for folder in file.parents:
        if folder.name == "templates" and folder.with_name("Chart.yaml").is_file():
            command = f"helm template {shlex.quote(str(folder.parent))} | admission-proxy apply POLICY -r -"
            return f"\nThis is a template of a Helm chart, so render the chart first:\n{command}"
    return ""


def _local(path: Path | str) -> Path | str:
    if str(path).startswith(("http://", "https://")):
        raise InputError(f"{path}: URLs are not fetched; download or clone it first")
    return path


def _is_meant_as_resource(value: Json) -> bool:
    if type(value) is list:
        return any(map(_is_meant_as_resource, value))
    if type(value) is not dict or str(value.get("apiVersion")).startswith(_TOOL_GROUPS):
        return False
    return sum(key in value for key in ("apiVersion", "kind", "metadata")) > 1


def checked_resource(document: Document) -> Document:
    if type(document.value) is not dict:
        raise InputError(f"{document.where()}: expected a Kubernetes object, found {type_name(document.value)}")
    if not _is_plainly_named(document.value):
        _check_names(document)
    for warning in document.warnings:
        print(f"Warning: {warning}", file=sys.stderr)
    return document


def _is_plainly_named(value: dict[str, Json]) -> bool:
    """True for nearly every object, at a fraction of the cost of `_check_names`."""
    kind, api_version, metadata = value.get("kind"), value.get("apiVersion"), value.get("metadata")
    return (
        type(metadata) is dict
        and type(kind) is type(api_version) is type(metadata.get("name")) is type(metadata.get("namespace", "")) is str
        and bool(kind and value["apiVersion"].rpartition("/")[2])
    )


def _check_names(document: Document) -> None:
    with fields_of(document) as root:
        root["kind"].required().text()
        if not root["apiVersion"].required().text().rpartition("/")[2]:
            raise root["apiVersion"].error("the version is missing")
        root["metadata"]["name"].text()
        root["metadata"]["namespace"].text()
