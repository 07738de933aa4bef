"""Folders that kustomize builds. Their files are not what reaches the cluster, so they are never judged as they are."""

import shlex
from collections.abc import Iterable
from pathlib import Path
from typing import Final

from proxy.documents.files import Document, DocumentLimits, InputError, read_documents
from proxy.policy.dispatch import is_policy_document
from proxy.values.json import Json

_NAMES: Final = ("kustomization.yaml", "kustomization.yml", "Kustomization")
_ONLY_LISTING: Final = frozenset({"apiVersion", "kind", "metadata", "resources"})


def refuse_kustomized_objects(paths: Iterable[Path], files: Iterable[Path]) -> None:
    """`files` are those that the paths gave. A file that is named by itself is taken to be meant as it is."""
    named = set(paths)
    folders = [*filter(Path.is_dir, sorted(named)), *dict.fromkeys(file.parent for file in files if file not in named)]
    found = [file for file in sorted(named) if file.name in _NAMES] + [
        file for each in folders for file in _within(each)
    ]
    if found:
        raise _must_be_built(list(dict.fromkeys(found)), "apply POLICY -r -")


def refuse_kustomized_policies(paths: Iterable[str], documents: Iterable[Document], limits: DocumentLimits) -> None:
    """`documents` are those that the paths gave."""
    if found := kustomizations_over_policies(paths, documents, limits):
        raise _must_be_built(found, "apply - -r PATH")


def kustomizations_over_policies(
    paths: Iterable[str], documents: Iterable[Document], limits: DocumentLimits
) -> list[Path]:
    """Those in a named folder, or between it and a policy. One that only lists files changes no policy."""
    named = {path for path in map(Path, paths) if path.is_dir()}
    homes = {Path(each.source).parent for each in documents if is_policy_document(each.value)}
    between = {each for home in homes for each in (home, *home.parents) if not named.isdisjoint(each.parents)}
    files = [file for folder in sorted(named | between) for file in _within(folder)]
    return [file for file in files if any(_changes_something(each.value) for each in read_documents(file, limits))]


def how_to_build(kustomization: Path, arguments: str) -> str:
    command = f"kubectl kustomize {shlex.quote(str(kustomization.parent))} | admission-proxy {arguments}"
    return f"{kustomization}: kustomize changes what this folder holds, so build it first:\n{command}"


def _changes_something(kustomization: Json) -> bool:
    return type(kustomization) is dict and bool(kustomization.keys() - _ONLY_LISTING)


def _within(folder: Path) -> list[Path]:
    return [folder / name for name in _NAMES if (folder / name).is_file()]


def _must_be_built(kustomizations: list[Path], arguments: str) -> InputError:
    first, *others = kustomizations
    more = f"\n{len(others)} more folders have one, such as {others[-1].parent}" if len(others) > 1 else ""
    more = f"\n{others[0].parent} has one too" if len(others) == 1 else more
    return InputError(how_to_build(first, arguments) + more)
