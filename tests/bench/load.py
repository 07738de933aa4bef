"""Load for a webhook: as much as it takes (wrk), or at a set rate."""

import asyncio
import json
import random
import shutil
import ssl
import subprocess
import time
from collections import deque
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

import uvloop

from tests.tools.programs import tool


class BenchError(Exception):
    """A part cannot run, or its figures would not be valid."""


class Figures(NamedTuple):
    rate: float
    p50: float
    p99: float

    def __str__(self):
        return f"{self.rate:,.0f} reviews/s, p50 {self.p50 * 1e3:.2f} ms, p99 {self.p99 * 1e3:.2f} ms"


class Exchange(NamedTuple):
    index: int
    """Of the body that was sent."""
    due: float
    """Seconds from the start of the run."""
    seconds: float
    answer: bytes | None
    """None if the caller gave up or the connection ended."""


def percentile(values, share):
    ordered = sorted(values)
    return ordered[min(int(len(ordered) * share), len(ordered) - 1)]


def saturate(url, reviews_file, seconds, connections=64):
    """Each connection sends its next review as soon as the last is answered."""
    wrk = shutil.which("wrk") or tool("wrk")
    script = Path(__file__).with_name("post.lua")
    flags = ["-t1", f"-c{connections}", f"-d{seconds}s", "--timeout=30s", f"--script={script}"]
    done = subprocess.run([wrk, *flags, url, "--", reviews_file], capture_output=True, text=True)
    if done.returncode:
        raise BenchError(f"wrk failed: {done.stderr or done.stdout}")
    summary = json.loads(done.stdout.splitlines()[-1])
    if summary["errors"]:
        raise BenchError(f"{summary['errors']} of {summary['count']} calls to {url} failed")
    if not summary["count"]:
        raise BenchError(f"{url} answered nothing in {seconds} s: is the machine busy?")
    return Figures(summary["count"] / summary["seconds"], summary["p50"], summary["p99"])


def paced(url, bodies, rate, seconds, connections=64, seed=0, nap=0):
    """The latency at a set rate."""
    exchanges = offer(url, bodies, rate, seconds, connections, seed=seed, nap=nap)
    if any(exchange.answer is None for exchange in exchanges):
        raise BenchError(f"calls to {url} failed at {rate:,.0f} reviews/s")
    latencies = [exchange.seconds for exchange in exchanges]
    return Figures(len(exchanges) / seconds, percentile(latencies, 0.5), percentile(latencies, 0.99))


def offer(url, bodies, rate, seconds, connections=64, *, seed=0, patience=30, nap=0):
    """Send bodies in turn at random moments, whether or not earlier ones were answered, and return each Exchange.

    Time counts from when a review was due, so a stall shows in all the reviews that it delays. Timers are too
    coarse for the pace, so this spins, unless it is given a `nap` because it shares its core.
    """
    return uvloop.run(_offer(urlsplit(url), bodies, rate, seconds, connections, random.Random(seed), patience, nap))


def responses(url, bodies):
    """The `response` to each body, in order."""
    exchanges = offer(url, bodies, None, None, 4)
    if any(exchange.answer is None for exchange in exchanges):
        raise BenchError(f"calls to {url} failed or took too long: is the machine busy?")
    return [json.loads(exchange.answer)["response"] for exchange in sorted(exchanges, key=lambda each: each.due)]


class _Caller(asyncio.Protocol):
    def __init__(self, finished):
        self._finished = finished
        self._received = b""
        self.call = None

    def connection_made(self, transport):
        self.transport = transport

    def connection_lost(self, _):
        if self.call is not None:
            self._finished(self, None)

    def data_received(self, data):
        self._received += data
        head, found, body = self._received.partition(b"\r\n\r\n")
        if found and len(body) >= int(head.lower().partition(b"content-length:")[2].split()[0]):
            self._received = b""
            self._finished(self, body if head.startswith(b"HTTP/1.1 200") else None)


def _schedule(count, rate, seconds, rng):
    if rate is None:
        return deque((index, index * 1e-9) for index in range(count))
    calls, due = deque(), 0.0
    while (due := due + rng.expovariate(rate)) < seconds:
        calls.append((len(calls) % count, due))
    return calls


async def _offer(url, bodies, rate, seconds, connections, rng, patience, nap):
    target = url.path + (f"?{url.query}" if url.query else "")
    head = f"POST {target} HTTP/1.1\r\nHost: {url.netloc}\r\nContent-Type: application/json\r\n".encode()
    requests = [b"%bContent-Length: %d\r\n\r\n%b" % (head, len(body), body) for body in bodies]
    calls = _schedule(len(bodies), rate, seconds, rng)
    total, exchanges, idle, callers = len(calls), [], [], []

    def finished(caller, answer):
        (index, due), caller.call = caller.call, None
        exchanges.append(Exchange(index, due, time.perf_counter() - start - due, answer))
        if not caller.transport.is_closing():
            idle.append(caller)

    # The servers are our own, on loopback, and wrk does not verify them either.
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE
    loop = asyncio.get_running_loop()
    for _ in range(connections):
        callers.append((await loop.create_connection(lambda: _Caller(finished), url.hostname, url.port, ssl=tls))[1])
    idle += callers
    start = time.perf_counter()
    while len(exchanges) < total and (now := time.perf_counter() - start) < (seconds or 0) + patience:
        while calls and idle and calls[0][1] <= now:
            caller = idle.pop()
            caller.call = calls.popleft()
            caller.transport.write(requests[caller.call[0]])
        await asyncio.sleep(nap)
    for caller in callers:
        if caller.call is not None:
            finished(caller, None)
        caller.transport.abort()
    return exchanges + [Exchange(index, due, patience, None) for index, due in calls]
