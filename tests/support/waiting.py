"""Polling, for what becomes true a moment later."""

import asyncio
import time

PATIENCE = 30
"""Seconds. Only a failing test waits this long, so it allows for a loaded machine."""


def _attempt(check, deadline):
    late = time.monotonic() > deadline
    try:
        value = check()
    except AssertionError:
        if late:
            raise
        return None
    assert value or not late, f"{check.__qualname__} (line {check.__code__.co_firstlineno}) still gives {value!r}"
    return value


def eventually(check, timeout=PATIENCE):
    """Calls `check` until it gives a true value, and returns that. A failed assertion in it counts as false."""
    deadline = time.monotonic() + timeout
    while not (value := _attempt(check, deadline)):
        time.sleep(0.03)
    return value


def skip_ahead(monkeypatch, seconds, *modules):
    """Moves the running loop's clock on, and the `monotonic` of these modules, so that a long timeout ends now."""
    loop = asyncio.get_running_loop()
    before = loop.time
    monkeypatch.setattr(loop, "time", lambda: before() + seconds)
    for module in modules:
        monkeypatch.setattr(module, "monotonic", loop.time)


async def soon(check, timeout=PATIENCE):
    """`eventually` for a test whose event loop must keep running."""
    deadline = time.monotonic() + timeout
    while not (value := _attempt(check, deadline)):
        await asyncio.sleep(0.02)
    return value
