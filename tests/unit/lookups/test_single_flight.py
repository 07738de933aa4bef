import asyncio
from time import monotonic

import pytest

from proxy.lookups.single_flight import SingleFlight
from tests.support.waiting import soon


class Gate:
    """Calls that wait until it opens, and give their own number."""

    def __init__(self):
        self.open = asyncio.Event()
        self.started = self.cancelled = 0

    async def call(self):
        self.started += 1
        number = self.started
        try:
            await self.open.wait()
        except asyncio.CancelledError:
            self.cancelled += 1
            raise
        return number


async def waiter(flights, gate, key="key", not_before=0):
    task = asyncio.create_task(flights.share(key, gate.call, not_before))
    await asyncio.sleep(0.002)
    return task


async def test_identical_reads_share_one_call():
    flights, gate = SingleFlight(), Gate()
    tasks = [await waiter(flights, gate, key) for key in "aaab"]
    gate.open.set()
    assert [(await task)[0] for task in tasks] == [1, 1, 1, 2]
    assert (len(flights), flights.joined) == (0, 2)


async def test_a_live_read_never_joins_a_call_that_began_before_its_request():
    flights, gate = SingleFlight(), Gate()
    old = await waiter(flights, gate)
    arrival = monotonic()
    live = [await waiter(flights, gate, not_before=arrival) for _ in range(2)]
    gate.open.set()
    assert (await old)[0] == 1
    for task in live:
        number, began = await task
        assert number == 2
        assert began >= arrival


async def test_a_cancelled_waiter_does_not_fail_the_rest():
    flights, gate = SingleFlight(), Gate()
    first, second = await waiter(flights, gate), await waiter(flights, gate)
    first.cancel()
    await soon(first.cancelled)
    gate.open.set()
    assert (await second)[0] == 1


async def test_a_call_ends_with_its_last_waiter():
    flights, gate = SingleFlight(), Gate()
    only = await waiter(flights, gate)
    await soon(lambda: gate.started)
    only.cancel()
    await soon(lambda: gate.cancelled)
    gate.open.set()
    assert (await flights.share("key", gate.call, 0))[0] == 2


async def test_an_error_is_not_kept():
    async def fail():
        raise OSError

    flights = SingleFlight()
    with pytest.raises(OSError):
        await flights.share("key", fail, 0)
    assert len(flights) == 0
