"""Running a process's jobs until it is told to stop."""

import asyncio
import gc
import signal
import sys
from collections.abc import Awaitable, Callable, Coroutine, Iterable

import structlog
import uvloop

from proxy.documents.files import InputError
from proxy.kube.reconciler import Task
from proxy.telemetry.logs import configure_logs, flush_logs

log = structlog.get_logger()

Signals = asyncio.Queue[signal.Signals]


def run_process(main: Callable[[], Coroutine[None, None, int]], log_level: str) -> int:
    configure_logs(log_level)
    # Reviews are freed by their reference counts, so the collector has little to find, and need never walk our code.
    gc.freeze()
    # While a thread compiles policies, a review waits this long for the interpreter after each system call.
    sys.setswitchinterval(0.0005)
    try:
        return uvloop.run(main())
    finally:
        flush_logs()


def catch_signals() -> Signals:
    signals: Signals = asyncio.Queue()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, signals.put_nowait, number)
    return signals


async def supervise(jobs: Iterable[Task], until: Callable[[], Awaitable[int]]) -> int:
    """Runs the jobs while `until` runs, and gives its exit status. A job that fails ends them all, with status 1."""
    status = 1
    try:
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(job()) for job in jobs]
            status = await until()
            for task in tasks:
                task.cancel()
    except* InputError as refusals:
        raise refusals.exceptions[0] from None
    except* Exception as failures:
        # Going on without a watch or a reload would apply stale policies. A restart does not.
        log.error("a background task failed; exiting", exc_info=failures.exceptions[0])
        status = 1
    log.info("stopped")
    return status


async def first_of(*waits: Awaitable[int]) -> int:
    """The result of whichever ends first. The others are cancelled."""
    tasks = [asyncio.ensure_future(wait) for wait in waits]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        return next(task for task in tasks if task in done).result()
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)
