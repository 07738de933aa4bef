"""A file that a job or the kubelet may replace while we run."""

from collections.abc import Callable
from pathlib import Path
from time import monotonic
from typing import Final, Generic, TypeVar

import structlog

from proxy.documents.files import InputError
from proxy.signatures.reading import Rejected

T = TypeVar("T")

log = structlog.get_logger()

_LOOK_EVERY: Final = 1.0
_LARGEST: Final = 4 << 20


def read_small_file(path: Path) -> bytes:
    """Raises Rejected."""
    try:
        if not path.is_file():
            raise Rejected("there is no such file")
        if path.stat().st_size > _LARGEST:
            raise Rejected(f"the file is larger than {_LARGEST >> 20} MiB")
        return path.read_bytes()
    except OSError as error:
        raise Rejected(f"the file cannot be read: {error.strerror}") from None


class WatchedFile(Generic[T]):
    """A bad version is an InputError at the start. Later, it leaves the last good one in use."""

    def __init__(self, path: Path, parse: Callable[[bytes], T]) -> None:
        self._path, self._parse = path, parse
        self._looked = monotonic()
        try:
            self._content = read_small_file(path)
            self._value = parse(self._content)
        except Rejected as error:
            raise InputError(f"{path}: {error}") from None

    def current(self) -> T:
        if monotonic() - self._looked > _LOOK_EVERY:
            self._looked, before, self._content = monotonic(), self._content, b""
            try:
                self._content = read_small_file(self._path)
                if self._content != before:
                    self._value = self._parse(self._content)
            except Rejected as error:
                if self._content != before:
                    log.warning("the last good version of a file stays in use", path=str(self._path), cause=str(error))
        return self._value
