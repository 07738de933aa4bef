"""Work that is done again whenever something changed, and retried when it fails."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from typing import Final

import structlog

from proxy.documents.files import InputError
from proxy.kube.errors import ApiError, KubeError
from proxy.kube.redaction import without_secrets
from proxy.model.sample import Sample

log = structlog.get_logger()

Task = Callable[[], Coroutine[None, None, None]]

_FIRST_RETRY: Final = 0.1
LONGEST_RETRY: Final = 3.0


class Reconciler:
    """`step` returns the seconds after which it wants to run again unasked, or None."""

    def __init__(self, name: str, step: Callable[[], Awaitable[float | None]], *, rest: float = 0.02) -> None:
        self._name = name
        self._step = step
        self.rest = rest
        """The least time between two steps, which bounds a tug of war with another controller."""
        self._woken = asyncio.Event()
        self._errors = 0
        self._last_cause = ""

    def wake(self) -> None:
        self._woken.set()

    async def run(self) -> None:
        retry = _FIRST_RETRY
        while True:
            self._woken.clear()
            try:
                pause = await self._step()
                retry, self._last_cause = _FIRST_RETRY, ""
            except Exception as error:  # Were it to end the process, one odd object could end every replica.
                self._report(error)
                pause, retry = retry, min(retry * 2, LONGEST_RETRY)
            await asyncio.sleep(self.rest)
            with suppress(TimeoutError):
                async with asyncio.timeout(pause):
                    await self._woken.wait()

    def sample(self) -> Sample:
        return Sample("control_errors", "counter", "Failed attempts at a task.", self._errors, {"task": self._name})

    def _report(self, error: Exception) -> None:
        if isinstance(error, ApiError) and error.status == 409:
            return  # Our copy was a moment old.
        self._errors += 1
        cause = describe(error)
        if cause != self._last_cause:
            self._last_cause = cause
            unexpected = not isinstance(error, KubeError | OSError | InputError)
            log.error("cluster task failed; retrying", task=self._name, cause=cause, exc_info=unexpected)


def describe(error: Exception) -> str:
    """For a call about our own objects, where the API server's words name the missing right or the bad field."""
    return (
        f"{error}: {without_secrets(error.message)[:500]}"
        if isinstance(error, ApiError) and error.message
        else str(error) or repr(error)
    )
