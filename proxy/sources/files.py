"""Policies from files and folders, kept up to date."""

import asyncio
import codecs
import os
import stat
import time
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import structlog

from proxy.documents.files import Document, DocumentLimits, InputError, find_files, read_documents
from proxy.model.sample import Sample
from proxy.sources.store import PolicyStore
from proxy.values.json import text_at

log = structlog.get_logger()

POLL_INTERVAL = 0.2
SETTLE_TIME = 0.05
"""How long files must stay the same before they are read, so that a half-written one is not taken for an edit."""
POLL_SHARE = 0.02
"""Of one core. With thousands of files, polls come less often."""
RETRY_INTERVAL = 5.0
"""A read can fail for a passing cause, such as a network volume's timeout, and nothing changes when that is over."""
_BLANK = b" \t\r\n\0" + codecs.BOM_UTF8 + codecs.BOM_UTF16
"""The bytes of white space and byte order marks, in UTF-8 and UTF-16."""


class Stamp(NamedTuple):
    inode: int = 0
    size: int = 0
    changed: tuple[int, int] = (0, 0)


def _stamp(status: os.stat_result) -> Stamp:
    # A pipe can be read only once, so it never counts as changed.
    regular = stat.S_ISREG(status.st_mode)
    return Stamp(status.st_ino, status.st_size, (status.st_mtime_ns, status.st_ctime_ns)) if regular else Stamp()


class _File(NamedTuple):
    stamp: Stamp
    documents: list[Document]
    error: str = ""


def bundled_policies() -> Path:
    package = Path(__file__).parent.parent
    in_wheel = package / "bundled"
    return in_wheel if in_wheel.is_dir() else package.parent / "config" / "policies"


class PolicyFiles:
    """Polls, since that sees a swapped symlink and a network volume as well as a plain edit."""

    def __init__(self, paths: Sequence[Path], store: PolicyStore, limits: DocumentLimits) -> None:
        self._paths = paths
        self._store = store
        self._limits = limits
        self._seen: dict[Path, Stamp] | str = {}
        self._files: dict[Path, _File] = {}
        self._in_force: list[Document] = []
        self._sources: set[str] = set()
        """The files from which an object is in force."""
        self._problems: list[str] = []

    async def load(self) -> None:
        """The first load. With nothing to fall back on, any problem is an InputError."""
        survey = await asyncio.to_thread(self._survey)
        await self._reload(survey, await self._read(survey))
        if self._problems:
            raise InputError("\n".join(self._problems))

    async def run(self) -> None:
        read_at = time.monotonic()
        while True:
            started = time.monotonic()
            survey = await asyncio.to_thread(self._survey)
            if survey == self._seen and not (_errors(self._files) and started > read_at + RETRY_INTERVAL):
                await asyncio.sleep(max(POLL_INTERVAL, min((time.monotonic() - started) / POLL_SHARE, 5)))
                continue
            await asyncio.sleep(SETTLE_TIME)
            files, read_at = await self._read(survey), time.monotonic()
            is_news = survey != self._seen or _errors(files) != _errors(self._files)
            # A change during the read would leave some files of one version and some of the next.
            if is_news and survey == await asyncio.to_thread(self._survey):
                await self._reload(survey, files)
                self._log_reload()

    def _log_reload(self) -> None:
        for problem in self._problems:
            log.error("policy file not reloaded; the last good version stays in force", cause=problem)
        if not self._problems:
            policies = len(self._store.bundle.policies)
            (log.info if policies else log.warning)("policy files reloaded", policies=policies)

    def samples(self) -> Iterable[Sample]:
        yield Sample("policy_file_problems", "gauge", "Problems that keep edits out of force.", len(self._problems))

    def _survey(self) -> dict[Path, Stamp] | str:
        """Each file's stamp, or why the files cannot be listed."""
        try:
            return {path: _stamp(path.stat()) for path in find_files(self._paths)}
        except InputError as error:
            return str(error)
        except OSError as error:
            return f"{error.filename}: {error.strerror}"

    async def _read(self, survey: dict[Path, Stamp] | str) -> dict[Path, _File]:
        if isinstance(survey, str):
            return self._files
        return await asyncio.to_thread(lambda: {path: self._read_one(path, stamp) for path, stamp in survey.items()})

    def _read_one(self, path: Path, stamp: Stamp) -> _File:
        known = self._files.get(path)
        if known and known.stamp == stamp and not known.error:
            return known
        try:
            documents = list(read_documents(path, self._limits))
            is_blank = not documents and stamp != Stamp() and not path.read_bytes().strip(_BLANK)
        except (InputError, OSError) as error:
            return _File(stamp, [], str(error))
        # `command > file` leaves nothing while it runs, and if it fails, a line break or an error page for good.
        # A replica that starts cannot know what the file held, so only what looks like a values file is passed over.
        is_other_data = all(map(_is_settings, documents)) and path not in self._paths and str(path) not in self._sources
        if is_blank or (documents and not is_other_data and not any(map(_is_object, documents))):
            return _File(
                stamp, [], f"{path}: the file holds no object; to drop its policies, delete it or leave a comment"
            )
        return _File(stamp, documents)

    async def _reload(self, survey: dict[Path, Stamp] | str, files: dict[Path, _File]) -> None:
        self._seen, self._files = survey, files
        if isinstance(survey, str):
            self._problems = [survey]
            return
        problems = _errors(files)
        # Of two policies with one name the later is refused, and that must not be the one in force.
        homes = {_identity(document): document.source for document in self._in_force}
        good = sorted(
            (file for file in files.values() if not file.error),
            key=lambda file: any(homes.get(_identity(each), each.source) != each.source for each in file.documents),
        )
        while True:
            documents = [document for file in good for document in file.documents]
            if problems:
                # A broken file may be the new home of any policy that is missing, so none is dropped until it is fixed.
                present = set(map(_identity, documents))
                documents += [document for document in self._in_force if _identity(document) not in present]
            findings = await self._store.replace("files", documents, only_if_clean=True)
            if not findings:
                self._in_force = documents
                self._sources = {document.source for document in documents if _is_object(document)}
                break
            problems += map(str, findings)
            faulty = {finding.document for finding in findings}
            remaining = [file for file in good if faulty.isdisjoint(file.documents)]
            if len(remaining) == len(good):
                break
            good = remaining
        self._problems = problems


def _errors(files: dict[Path, _File]) -> list[str]:
    return [file.error for file in files.values() if file.error]


def _is_settings(document: Document) -> bool:
    """An error page such as `404: Not Found` is a map too, whose key is the status."""
    return type(document.value) is dict and not any(map(str.isdigit, document.value))


def _is_object(document: Document) -> bool:
    return bool(text_at(document.value, "apiVersion") and text_at(document.value, "kind"))


def _identity(document: Document) -> tuple[str, str, str]:
    value = document.value
    return text_at(value, "kind"), text_at(value, "metadata", "namespace"), text_at(value, "metadata", "name")
