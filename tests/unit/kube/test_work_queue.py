import asyncio
from contextlib import asynccontextmanager
from time import monotonic

from proxy.kube.errors import ApiUnreachable
from proxy.kube.rate_limiter import RateLimiter
from proxy.kube.work_queue import WorkerShare, WorkQueue


@asynccontextmanager
async def running(queue):
    task = asyncio.create_task(queue.run())
    try:
        async with asyncio.timeout(30):
            yield
    finally:
        task.cancel()
        await asyncio.gather(task, return_exceptions=True)


async def test_keys_merge_and_lanes_take_turns():
    seen = []

    async def handle(key):
        seen.append(key)

    queue = WorkQueue("test", handle, lane=lambda key: key[0])
    for key in ("a1", "a2", "a1", "a3", "b1"):
        queue.add(key)
    assert len(queue) == 4
    async with running(queue):
        await queue.join()
    assert seen == ["a1", "b1", "a2", "a3"]


async def test_a_key_that_is_added_while_it_runs_is_handled_again_afterwards():
    steps = []

    async def handle(key):
        steps.append("begin")
        if len(steps) == 1:
            queue.add(key)
            queue.add(key)
        await asyncio.sleep(0.01)
        steps.append("end")

    queue = WorkQueue("test", handle, workers=4)
    queue.add("a")
    async with running(queue):
        await queue.join()
    assert steps == ["begin", "end", "begin", "end"]


async def test_a_failing_key_comes_back_and_holds_up_no_other():
    seen, done = [], asyncio.Event()

    async def handle(key):
        seen.append(key)
        if key == "bad":
            if seen.count(key) < 3:
                raise ApiUnreachable("away")
            done.set()

    queue = WorkQueue("test", handle, longest_retry=0.01)
    queue.add("bad")
    queue.add("good")
    async with running(queue):
        await done.wait()
    assert seen == ["bad", "good", "bad", "bad"]
    assert queue.failing == 0


async def test_a_cancelled_run_loses_no_key():
    began, seen = asyncio.Event(), []

    async def handle(key):
        if not began.is_set():
            began.set()
            await asyncio.Event().wait()
        seen.append(key)

    queue = WorkQueue("test", handle)
    queue.add("a")
    async with running(queue):
        await began.wait()
    async with running(queue):
        await queue.join()
    assert seen == ["a"]


async def test_calls_past_the_burst_wait():
    limiter, began = RateLimiter(100, burst=5), monotonic()
    await asyncio.gather(*(limiter.wait() for _ in range(10)))
    assert monotonic() - began >= 0.045


async def test_slow_keys_hold_no_more_workers_than_their_share():
    begun, release, served = [], asyncio.Event(), asyncio.Event()

    async def handle(key):
        if key == "quick":
            served.set()
        else:
            begun.append(key)
            await release.wait()

    def shares(key):
        return [] if key == "quick" else [WorkerShare(key[0], 2), WorkerShare("tenants", 3)]

    queue = WorkQueue("test", handle, workers=4, shares=shares)
    slow = [f"{tenant}{number}" for tenant in "abc" for number in range(5)]
    for key in (*slow, "quick"):
        queue.add(key)
    running = asyncio.create_task(queue.run())
    await asyncio.wait_for(served.wait(), 10)
    assert begun == ["a0", "a1", "b0"]
    release.set()
    await asyncio.wait_for(queue.join(), 10)
    running.cancel()
    assert sorted(begun) == slow
