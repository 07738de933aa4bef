"""Callers who get no review cannot hold the connections that the API server needs."""

import asyncio

import pytest

from proxy.server.http.listener import GRACE
from tests.unit.server.test_listener import PROBE, post, serve  # noqa: F401


@pytest.mark.parametrize("asked", [PROBE, post(b"{}").replace(b"/validate", b"/guessed")], ids=["probe", "wrong path"])
async def test_connections_that_keep_asking_for_pages_make_room_first(serve, asked):  # noqa: F811
    server = serve(max_connections=3)
    real = await server.connect()
    await real.call(post(b"a"))

    async def pester(client):
        while True:
            await client.call(asked)
            await asyncio.sleep(GRACE / 20)

    strangers = [asyncio.create_task(pester(await server.connect())) for _ in range(2)]
    try:
        await asyncio.sleep(GRACE * 1.5)
        assert await (await server.connect()).call(post(b"new")) == b"new"
        assert await real.call(post(b"b")) == b"b"
    finally:
        for each in strangers:
            each.cancel()
        await asyncio.gather(*strangers, return_exceptions=True)
