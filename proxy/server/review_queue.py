"""The order in which reviews that have arrived are decided.

Most reviews never wait, and a task for each would cost more than their rules. So a worker task decides one review
after another. A review that must wait, as for a lookup, holds up only its own worker, and new workers take the rest.

Reviews are taken in the order of their arrival until the oldest has waited for BACKLOG_AGE. Then all are sorted into
the backlog by namespace, and namespaces take turns, so that one namespace's flood does not delay the others.
"""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Iterable
from time import monotonic
from typing import Final

from proxy.model.sample import Sample
from proxy.review.decode import find_namespace
from proxy.server.http.connection import Connection, Page, State
from proxy.server.http.request_reader import ReviewCall
from proxy.values.round_robin import RoundRobin

SLICE: Final = 0.005
"""Reviews stop for the sockets this often, so that probes are answered and callers who have gone are noticed."""
BACKLOG_AGE: Final = 0.02
"""Once a review has waited this long, namespaces take turns."""
MOST_WORKERS: Final = 64


class ReviewQueue:
    def __init__(self, decide: Callable[[bytes, ReviewCall], Awaitable[bytes | Page]]) -> None:
        self._decide = decide
        self._loop = asyncio.get_running_loop()
        self._arrivals: deque[Connection] = deque()
        self._backlog: RoundRobin[Connection] = RoundRobin()
        self._workers: set[asyncio.Task[None]] = set()
        self._answers: list[tuple[Connection, bytes | Page]] = []
        self._running = False
        """Whether a `_follow_up` is due, which will see to any new arrival."""
        self._slice_end = 0.0
        """When this round's workers stop taking reviews. The first of them to run sets it."""
        self._abandoned = 0

    def submit(self, connection: Connection) -> None:
        self._arrivals.append(connection)
        if not self._running:
            self._running = True
            self._start(1)

    def samples(self) -> Iterable[Sample]:
        queued = len(self._arrivals) + sum(map(len, self._backlog.values()))
        yield Sample("reviews_queued", "gauge", "Reviews that wait for their turn.", queued)
        yield Sample("reviews_abandoned", "counter", "Reviews dropped because their caller had gone.", self._abandoned)

    def _start(self, workers: int) -> None:
        """Begins a round. The loop runs callbacks in order, so `_follow_up` comes once each worker has had its go."""
        self._slice_end = 0.0
        for _ in range(workers):
            self._workers.add(self._loop.create_task(self._work()))
        self._loop.call_soon(self._follow_up)

    def _follow_up(self) -> None:
        """Runs when the workers have finished, used up their slice, or begun to wait."""
        self._send_answers()
        arrivals, now = self._arrivals, monotonic()
        if not (arrivals or self._backlog):
            self._running = False
            return
        if self._backlog or now - arrivals[0].since > BACKLOG_AGE:
            while arrivals:
                connection = arrivals.popleft()
                namespace = find_namespace(connection.call.claim.body) if connection.call else ""
                self._backlog.add(namespace, connection)
        if now > self._slice_end:
            # The workers ran out of time, not into a wait. The processor is the limit, and more would not help.
            self._start(1)
        else:
            # Every worker is waiting within a review. The next reviews may wait too, so each gets its own worker.
            self._start(MOST_WORKERS if self._backlog else min(len(arrivals), MOST_WORKERS))

    async def _work(self) -> None:
        task = asyncio.current_task()
        assert task is not None
        arrivals, backlog, closing = self._arrivals, self._backlog, State.CLOSING
        self._slice_end = self._slice_end or monotonic() + SLICE
        try:
            while (arrivals or backlog) and monotonic() < self._slice_end:
                connection = backlog.take() if backlog else arrivals.popleft()
                call = connection.call
                if call is None or connection.state is closing:
                    self._abandoned += 1
                    continue
                # The connection cancels this task if its caller leaves while the review waits.
                connection.task = task
                answer = await self._decide(call.claim.body, call)
                connection.task = None
                self._answers.append((connection, answer))
        except asyncio.CancelledError:
            self._abandoned += 1
            raise
        finally:
            self._workers.discard(task)
            self._send_answers()

    def _send_answers(self) -> None:
        """Answers go out in a batch, since rules and TLS in alternation push each other out of the CPU's caches."""
        answers, self._answers = self._answers, []
        for connection, answer in answers:
            connection.answer(answer)
