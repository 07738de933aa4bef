"""large reviews, and those past the limits"""

import json
import time

from tests.bench.harness import memory
from tests.bench.load import BenchError
from tests.bench.turns import timed
from tests.support.reviews import message_of, restricted_pod, review

MIB = 1 << 20


def holding(text):
    return json.dumps(review({**restricted_pod(), "extra": "HERE"})).replace('"HERE"', text).encode()


def text_of(size):
    return holding(json.dumps(["x" * 996] * (size // 1000 - 1)))


def with_containers(count):
    container = restricted_pod()["spec"]["containers"][0]
    return json.dumps(review(restricted_pod(containers=[container] * count))).encode()


CASES = {
    "3 MiB of text": (lambda: text_of(3 * MIB), ""),
    "32 MiB of text": (lambda: text_of(32 * MIB), ""),
    "1,000 containers": (lambda: with_containers(1000), ""),
    "10,000 containers": (lambda: with_containers(10_000), ""),
    "3 MiB of empty maps": (lambda: holding(f"[{'{},' * MIB}0]"), ""),
    "30 MiB of empty maps, refused": (lambda: holding(f"[{'{},' * 10 * MIB}0]"), "max-values"),
    "128 MiB, refused": (lambda: text_of(128 * MIB), "max-review-size"),
    "a million levels, refused": (lambda: holding("[" * MIB + "]" * MIB), "max-depth"),
}


def run(bench):
    for name, (make, limit) in CASES.items():
        body = make()
        with bench.serve(*bench.rules.flags) as proxy:
            proxy.review(restricted_pod())
            before, started = memory(proxy.process), time.perf_counter()
            response = proxy.request("POST", "/validate", body).json()["response"]
            seconds = time.perf_counter() - started
            if response["allowed"] == bool(limit) or limit not in message_of(response):
                raise BenchError(f"wrong answer to {name}: {response}")
            peak, kept = memory(proxy.process, peak=True) - before, memory(proxy.process) - before
            bench.row(
                f"one review, {name}", f"{seconds * 1e3:.0f} ms, {peak:+.0f} MB at the peak, {kept:+.0f} MB after"
            )


def compare(bench, comparison):
    with comparison.servers(*bench.rules.flags) as proxies:
        for name, (make, _) in CASES.items():
            body = make()

            def take_turn(proxy, _, body=body):
                return timed(
                    proxy.process, lambda: proxy.request("POST", "/validate", body).json()["response"]["allowed"]
                )

            for _ in range(2):
                comparison.alternate(f"one review, {name}", proxies, take_turn)
