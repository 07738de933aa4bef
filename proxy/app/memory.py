"""Giving back the memory that closed connections and replaced policies leave behind."""

import asyncio
import ctypes
import gc
from time import thread_time
from typing import Final

SHORTEST_REST: Final = 15.0
REST_FOR_EACH_SECOND: Final = 1000
"""A collection holds up reviews, so a large policy set gets fewer."""

# Only glibc has it. Other allocators return free pages by themselves.
_trim: Final = getattr(ctypes.CDLL(None), "malloc_trim", None)


async def keep_memory_level(shortest_rest: float = SHORTEST_REST) -> None:
    """The collector goes by counts of objects, but a few in a cycle can hold a TLS connection's large buffers."""
    rest = shortest_rest
    while True:
        await asyncio.sleep(rest)
        started = thread_time()
        gc.collect()
        if _trim is not None:
            _trim(ctypes.c_size_t(0))
        rest = max(shortest_rest, REST_FOR_EACH_SECOND * (thread_time() - started))
