"""Folders that kustomize builds. Their files are not what reaches the cluster, so they are never judged as they are."""

import shlex
from collections.abc import Iterable
from pathlib import Path
from typing import Final

from proxy.documents.files import DocumentLimits, InputError, find_files, read_documents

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
        raise _must_be_built(list(dict.fromkeys(found)), "POLICY -r -")


def refuse_kustomized_policies(paths: Iterable[Path], limits: DocumentLimits) -> None:
    """A kustomization that only lists files changes no policy, and many folders of policies have one."""
    for file in (file for path in paths if path.is_dir() for file in find_files(_within(path))):
        for document in read_documents(file, limits):
            if type(document.value) is dict and document.value.keys() - _ONLY_LISTING:
                raise _must_be_built([file], "- -r PATH")


def _within(folder: Path) -> list[Path]:
    return [folder / name for name in _NAMES if (folder / name).is_file()]


def _must_be_built(kustomizations: list[Path], arguments: str) -> InputError:
    first, *others = kustomizations
    command = f"kubectl kustomize {shlex.quote(str(first.parent))} | admission-proxy apply {arguments}"
    more = f"\n{len(others)} more folders have one, such as {others[-1].parent}" if len(others) > 1 else ""
    more = f"\n{others[0].parent} has one too" if len(others) == 1 else more
    return InputError(f"{first}: kustomize changes what this folder holds, so build it first:\n{command}{more}")
