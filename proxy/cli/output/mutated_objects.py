"""Where `apply` writes objects after their mutations."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Final
from urllib.parse import quote

from proxy.documents.files import InputError, dump_yaml
from proxy.offline.evaluator import Evaluation
from proxy.offline.requests import without_stray_namespace
from proxy.offline.static_discovery import StaticDiscovery

_MAX_STEM: Final = 200


def manifest(evaluation: Evaluation, kinds: StaticDiscovery) -> str:
    """A YAML document. A kind that has no namespace loses the one that it was read with."""
    value, is_object = evaluation.patched, bool(evaluation.subject.identity.kind)
    return f"---\n{dump_yaml(without_stray_namespace(value, kinds) if is_object else value)}"


class ManifestFiles:
    """One file, or a folder with a file for each name. They take their places only once the run has ended well,
    so the output may be the input."""

    def __init__(self, target: Path) -> None:
        self._target = target
        self._is_file = target.suffix in (".yaml", ".yml") and not target.is_dir()
        self._drafts: dict[Path, Path] = {}

    def __enter__(self) -> "ManifestFiles":
        with self._writing():
            (self._target.parent if self._is_file else self._target).mkdir(parents=True, exist_ok=True)
        return self

    def write(self, name: str, text: str, suffix: str = "mutated") -> None:
        path = self._target if self._is_file else self._target / f"{quote(name, safe='')[:_MAX_STEM]}-{suffix}.yaml"
        with self._writing():
            if path not in self._drafts:
                final = path.resolve()
                draft = self._drafts[path] = final.with_name(f".{final.name}.{os.getpid()}")
                draft.touch(final.stat().st_mode & 0o777 if final.exists() else 0o666)
            with self._drafts[path].open("a", encoding="utf-8") as file:
                file.write(text)

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        with self._writing():
            try:
                for path, draft in self._drafts.items() if failure is None else ():
                    draft.replace(path.resolve())
            finally:
                for draft in self._drafts.values():
                    draft.unlink(missing_ok=True)

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise InputError(f"cannot write to {self._target}: {(error.strerror or '').lower()}") from None
