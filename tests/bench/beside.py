"""The latency of ordinary reviews while slow ones are under way."""

import json
import threading
import time
from contextlib import contextmanager

from tests.bench import load

RATE = 500
"""Of the ordinary reviews, a second."""


@contextmanager
def repeating(proxy, review, callers):
    """Keeps this many copies of a review in flight. Gives the list of seconds and response for each."""
    body, done, answers = json.dumps(review).encode(), threading.Event(), []

    def repeat():
        connection = proxy.connect()
        while not done.is_set():
            began = time.perf_counter()
            connection.request("POST", "/validate", body, {"Content-Type": "application/json"})
            response = json.load(connection.getresponse())["response"]
            answers.append((time.perf_counter() - began, response))
        connection.close()

    threads = [threading.Thread(target=repeat) for _ in range(callers)]
    for thread in threads:
        thread.start()
    try:
        yield answers
    finally:
        done.set()
        for thread in threads:
            thread.join()


def report_others(bench, proxy, workload, title, slow_review, callers):
    """Adds the row for the workload's p99, and returns the answers to the slow review."""
    url = f"{proxy.url}/validate"
    with repeating(proxy, slow_review, callers) as answers:
        # It naps, since the slow callers and perhaps an API server need this core too.
        others = load.paced(url, workload.bodies, RATE, bench.seconds * 2, seed=bench.seed, nap=0.001)
    bench.row(f"other reviews, {title}", others, "p99 under 50 ms", others.p99 < 0.05)
    return answers
