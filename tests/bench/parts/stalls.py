"""other reviews beside a rule that computes until its deadline, and beside one that waits on a dead service"""

import socket

from tests.bench.beside import repeating, report_others
from tests.bench.load import BenchError
from tests.bench.turns import Connections, timed
from tests.support import reviews
from tests.support.lookup_rig import deny_when, reading
from tests.support.waiting import eventually

DEADLINE = {"admission-proxy/timeout": "300ms"}
CALLERS = 8


def computing():
    compare = {"deny": deny_when("{{ element0 }}", "Equals", "not-{{ element1 }}")["deny"]}
    every = {"list": "request.object.items"}
    validate = {"foreach": [{**every, "elementScope": False, "foreach": [{**every, "elementScope": False, **compare}]}]}
    return reviews.policy("computing", kinds=["Computing"], annotations=DEADLINE, validate=validate)


def waiting(url, failure_policy):
    options = {"kinds": [failure_policy], "annotations": DEADLINE, "spec": {"failurePolicy": failure_policy}}
    return reading({"apiCall": {"service": {"url": url}}}, name=failure_policy.lower(), **options)


def review_of(kind, **fields):
    metadata = {"name": "slow", "namespace": "team1"}
    return reviews.review({"apiVersion": "bench.example/v1", "kind": kind, "metadata": metadata, **fields})


def expect(answers, allowed):
    for _, response in answers:
        if response["allowed"] != allowed or not (allowed or "deadline" in reviews.message_of(response)):
            raise BenchError(f"a slow review did not end at its deadline: {response}")


def heavy_review():
    return review_of("Computing", items=[f"item-{number}" for number in range(5000)])


def run(bench):
    pods = bench.workload("pods")
    with socket.create_server(("127.0.0.1", 0), backlog=1024) as dead:
        url = f"http://127.0.0.1:{dead.getsockname()[1]}"
        policies = [computing(), waiting(url, "Fail"), waiting(url, "Ignore")]
        flags = (*bench.rules.flags, "--allow-egress", url)
        with bench.serve(*flags, policies=policies) as proxy:
            bench.check_verdicts(f"{proxy.url}/validate", pods)
            heavy = heavy_review()
            expect(report_others(bench, proxy, pods, f"{CALLERS} rules computing", heavy, CALLERS), False)
            title = f"{CALLERS} rules waiting on a dead service"
            expect(report_others(bench, proxy, pods, title, review_of("Fail"), CALLERS), False)
            for failure_policy, allowed in (("Fail", False), ("Ignore", True)):
                with repeating(proxy, review_of(failure_policy), CALLERS) as answers:
                    eventually(lambda answers=answers: len(answers) >= 3 * CALLERS)
                expect(answers, allowed)
                slowest = max(seconds for seconds, _ in answers)
                title = f"dead service, 300 ms deadline, {failure_policy}"
                bench.row(title, f"slowest answer {slowest * 1e3:.0f} ms", "400 ms", slowest < 0.4)


def compare(bench, comparison):
    """The computing rules take whatever is left of the processor, so its time is how long the others waited."""
    bodies, heavy = bench.workload("pods").bodies[:50], heavy_review()

    def take_turn(proxy, _):
        with Connections(proxy, "/validate", 1) as connection, repeating(proxy, heavy, CALLERS) as answers:
            eventually(lambda: answers)
            return timed(proxy.process, lambda: connection.send(bodies))

    with comparison.servers(*bench.rules.flags, policies=[computing()]) as proxies:
        for _ in range(bench.rounds):
            comparison.alternate(f"other reviews, {CALLERS} rules computing", proxies, take_turn, len(bodies))
