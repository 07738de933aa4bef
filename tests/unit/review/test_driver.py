import asyncio
import gc

import greenlet
import pytest

from proxy.engine.decision import decide
from proxy.model.lookup import LookupFailure, Reply
from proxy.model.rule import Phase
from proxy.model.scope import Scope
from proxy.review.cpu_scheduler import CpuScheduler
from proxy.review.driver import Driver
from tests.support.engine import Engine, thing
from tests.support.reviews import policy


class Clock:
    """Time as a count of the engine's work and of passes of the loop, so that no test depends on the machine."""

    now = 0.0

    def read(self):
        return self.now


clock = Clock()


@pytest.fixture(autouse=True)
async def one_clock(monkeypatch):
    """The loop's timers run on the same clock as the engine, the driver and the turns."""
    loop, check = asyncio.get_running_loop(), Scope.check

    def check_after_work(scope):
        clock.now += 0.0005
        check(scope)

    async def tick():
        while True:
            clock.now += 0.0001
            await asyncio.sleep(0)

    monkeypatch.setattr(Scope, "check", check_after_work)
    loop.time = clock.read
    ticking = asyncio.create_task(tick())
    yield
    ticking.cancel()
    del loop.time


def driver_of(resolver):
    return Driver(resolver, clock=clock.read)


def arriving(engine, resource):
    request = engine.request(resource)
    request.received = clock.now
    return request


class ConfigMaps:
    """Answers with each ConfigMap's own name, once `together` loads are waiting."""

    def __init__(self, together=1, cached=None, live=None):
        self.barrier = asyncio.Barrier(together)
        self.cached, self.live, self.loads = cached, live, []

    def peek(self, lookup, request, live):
        return None if live else self.cached

    async def load(self, lookup, request, live):
        self.loads.append((lookup.path.name, live))
        await self.barrier.wait()
        return self.live or Reply({"data": {"name": lookup.path.name}})


def reading(name="a", config_map="bad", **options):
    context = [{"name": "cm", "configMap": {"name": config_map}}]
    deny = {"conditions": [{"key": "{{ cm.data.name }}", "operator": "Equals", "value": "bad"}]}
    return policy(name, kinds=["Thing"], context=context, validate={"deny": deny}, **options)


def looping(**options):
    (rule,) = reading(config_map="{{ element }}")["spec"]["rules"]
    loop = {"list": "request.object.spec", "context": rule["context"], **rule["validate"]}
    return policy(kinds=["Thing"], validate={"foreach": [loop]}, **options)


def endless(**options):
    loop = {"deny": {"conditions": [{"key": "{{ element }}", "operator": "Equals", "value": "never"}]}}
    for _ in range(3):
        loop = {"foreach": [{"list": "request.object.spec", **loop}]}
    return policy("endless", kinds=["Thing"], validate=loop, **options)


async def run(resolver, *documents, spec=None, seconds=20):
    engine = Engine(*documents)
    request = arriving(engine, thing(spec))
    steps = engine.policies.plan(Phase.VALIDATE, request)
    deadline = clock.now + seconds
    results = await driver_of(resolver).validate(steps, request, deadline)
    # The review's deadline would end a rule whose own does not bind, with the same words.
    assert seconds < 1 or clock.now < deadline
    return decide(request, results)


async def test_waiting_rules_run_side_by_side():
    decision = await run(ConfigMaps(together=2), reading("a", "good"), reading("b", "bad"))
    assert decision.message.endswith("\n\nb:\n  check: 'validation error: rule check failed'\n")


async def test_the_lookups_of_a_foreach_are_gathered_in_one_round():
    resolver = ConfigMaps(together=3)
    assert (await run(resolver, looping(), spec=["x", "y", "z", "x"])).allowed
    assert len(resolver.loads) == 3


async def test_a_rule_may_not_ask_for_more_lookups_than_the_limit():
    resolver = ConfigMaps()
    assert (await run(resolver, looping(), spec=[f"n{index}" for index in range(1000)])).allowed
    resolver.loads.clear()
    decision = await run(resolver, looping(), spec=[f"n{index}" for index in range(1001)])
    assert "more than 1000 lookups (max-lookups)" in decision.message
    assert resolver.loads == []


def test_a_review_without_a_miss_never_touches_the_event_loop():
    review = run(ConfigMaps(cached=Reply({"data": {"name": "good"}}, cached=True)), reading())
    try:
        review.send(None)
    except StopIteration as done:
        assert done.value.allowed
    else:
        raise AssertionError("the review waited")


async def test_a_deadline_ends_waiting_under_the_failure_policy():
    short = {"admission-proxy/timeout": "20ms"}
    denied = await run(ConfigMaps(together=2), reading(annotations=short))
    assert 'deadline of 0.02s passed while it waited for lookup "cm"' in denied.message
    assert (await run(ConfigMaps(together=2), reading(annotations=short, spec={"failurePolicy": "Ignore"}))).allowed
    assert "the review's deadline passed" in (await run(ConfigMaps(together=2), reading(), seconds=0.02)).message


async def test_a_failure_stands_when_only_its_message_waits_too_long():
    document = reading(annotations={"admission-proxy/timeout": "20ms"}, spec={"failurePolicy": "Ignore"})
    document["spec"]["rules"][0]["validate"] = {"message": "see {{ cm.data.name }}", "deny": {}}
    assert not (await run(ConfigMaps(together=2), document)).allowed


async def test_a_deadline_ends_computing_and_the_loop_runs_meanwhile():
    slow = asyncio.create_task(run(None, endless(annotations={"admission-proxy/timeout": "1s"}), spec=["a"] * 2000))
    passes = 0
    while not slow.done():
        passes += 1
        await asyncio.sleep(0)
    assert "deadline of 1s passed" in slow.result().message
    assert passes > 10


async def test_a_cancelled_review_leaves_no_greenlet():
    def alive():
        return sum(
            type(each) is greenlet.greenlet and bool(each) and each.parent is not None for each in gc.get_objects()
        )

    slow = asyncio.create_task(run(None, endless(), spec=["a"] * 2000))
    await asyncio.sleep(0.01)
    assert alive() == 1
    slow.cancel()
    await asyncio.gather(slow, return_exceptions=True)
    assert alive() == 0


async def test_a_denial_from_the_cache_is_confirmed_live_and_stands_if_that_fails():
    stale = Reply({"data": {"name": "bad"}}, cached=True)
    resolver = ConfigMaps(cached=stale, live=Reply({"data": {"name": "good"}}))
    assert (await run(resolver, reading())).allowed
    assert resolver.loads == [("bad", True)]
    unreachable = ConfigMaps(cached=stale, live=Reply(failure=LookupFailure.UNAVAILABLE))
    assert not (await run(unreachable, reading(spec={"failurePolicy": "Ignore"}))).allowed
    absent = ConfigMaps(cached=Reply(failure=LookupFailure.NOT_FOUND, cached=True))
    assert (await run(absent, reading(config_map="good"))).allowed


async def test_a_mutation_that_waits_is_applied_once():
    append = '[{"op": "add", "path": "/spec/-", "value": "%s"}]'
    first = policy("a", kinds=["Thing"], mutate={"patchesJson6902": append % "first"})
    context = reading(config_map="second")["spec"]["rules"][0]["context"]
    second = policy("b", kinds=["Thing"], context=context, mutate={"patchesJson6902": append % "{{ cm.data.name }}"})
    engine = Engine(first, second)
    request = arriving(engine, thing([]))
    _, result = await driver_of(ConfigMaps()).mutate(
        engine.policies.plan(Phase.MUTATE, request), request, clock.now + 60
    )
    assert result["spec"] == ["first", "second"]


async def test_tenants_take_turns_however_many_rules_each_has():
    turns, order = CpuScheduler(clock.read), []

    async def take(tenant):
        await turns.take(tenant, clock.now + 60)
        order.append(tenant)

    await asyncio.gather(*map(take, "aaaab"))
    assert "".join(order) == "abaaa"


def renamed(document, name):
    return {**document, "metadata": {**document["metadata"], "name": name}}


@pytest.mark.parametrize("waits_first", [False, True])
async def test_many_long_rules_do_not_hold_the_loop_together(waits_first):
    document = endless(annotations={"admission-proxy/timeout": "2s"})
    if waits_first:
        (rule,) = document["spec"]["rules"]
        rule["context"] = reading()["spec"]["rules"][0]["context"]
        rule["preconditions"] = [{"key": "{{ cm.data.name }}", "operator": "Equals", "value": "bad"}]
    engine = Engine(*(renamed(document, f"p{number}") for number in range(200)))
    request = arriving(engine, thing(["a"] * 2000))
    steps = engine.policies.plan(Phase.VALIDATE, request)
    slow = asyncio.create_task(driver_of(ConfigMaps(together=200)).validate(steps, request, clock.now + 60))
    longest = 0
    while not slow.done():
        before = clock.now
        await asyncio.sleep(0)
        if clock.now < request.received + 2:
            longest = max(longest, clock.now - before)
    assert len(slow.result()) == 200
    assert longest < 0.03


async def test_a_tenants_rules_cannot_use_up_the_time_of_a_cluster_rule():
    """Or a namespace could switch off a policy that fails open."""
    last = {"deny": {"conditions": [{"key": "{{ element }}", "operator": "Equals", "value": "last"}]}}
    validate = {"foreach": [{"list": "request.object.spec", **last}]}
    options = {"annotations": {"admission-proxy/timeout": "1s"}, "spec": {"failurePolicy": "Ignore"}}
    greedy = [renamed(endless(namespace="default", **options), f"a{number}") for number in range(100)]
    engine = Engine(*greedy, policy("cluster", kinds=["Thing"], validate=validate, **options))
    request = arriving(engine, thing(["a"] * 20_000 + ["last"]))
    steps = engine.policies.plan(Phase.VALIDATE, request)
    assert len(steps) == 101
    assert not decide(request, await driver_of(None).validate(steps, request, request.received + 60)).allowed


async def test_a_tenants_mutations_leave_time_for_a_cluster_mutation_after_them():
    loop = {
        "patchStrategicMerge": {"a": 1},
        "preconditions": [{"key": "{{ element }}", "operator": "Equals", "value": "x"}],
    }
    for _ in range(3):
        loop = {"foreach": [{"list": "request.object.spec", **loop}]}
    options = {"kinds": ["Thing"], "spec": {"failurePolicy": "Ignore"}}
    context = reading(config_map="set")["spec"]["rules"][0]["context"]
    label = {"patchStrategicMerge": {"metadata": {"labels": {"cluster": "{{ cm.data.name }}"}}}}
    engine = Engine(
        policy("a", namespace="default", mutate=loop, **options), policy("b", context=context, mutate=label, **options)
    )
    request = arriving(engine, thing(["a"] * 2000))
    steps = engine.policies.plan(Phase.MUTATE, request)

    class Slow(ConfigMaps):
        async def load(self, lookup, request, live):
            await asyncio.sleep(0.001)
            return await super().load(lookup, request, live)

    _, result = await driver_of(Slow()).mutate(steps, request, request.received + 2)
    assert result["metadata"].get("labels") == {"cluster": "set"}


async def test_waiting_for_a_turn_ends_at_the_deadline(monkeypatch):
    monkeypatch.setattr(CpuScheduler, "_give", lambda _: None)
    slow = run(None, endless(annotations={"admission-proxy/timeout": "20ms"}), spec=["a"] * 2000)
    assert "deadline of 0.02s passed" in (await asyncio.wait_for(slow, 10)).message


async def test_one_rule_has_few_lookups_under_way():
    class Counting(ConfigMaps):
        under_way = most = 0

        async def load(self, lookup, request, live):
            self.under_way += 1
            self.most = max(self.most, self.under_way)
            await asyncio.sleep(0)
            self.under_way -= 1
            return await super().load(lookup, request, live)

    resolver = Counting()
    assert not (await run(resolver, looping(), spec=[*(f"n{index}" for index in range(500)), "bad"])).allowed
    assert resolver.most == 32


async def test_a_lookup_that_hangs_does_not_hide_the_failure_of_an_earlier_element():
    class Hanging(ConfigMaps):
        async def load(self, lookup, request, live):
            if lookup.path.name == "hangs":
                await asyncio.Event().wait()
            return await super().load(lookup, request, live)

    document = looping(annotations={"admission-proxy/timeout": "200ms"}, spec={"failurePolicy": "Ignore"})
    assert not (await run(Hanging(), document, spec=["bad", "hangs"])).allowed
