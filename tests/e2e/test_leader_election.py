import asyncio

import pytest

from proxy.control.leader_election import LeaderElection
from proxy.kube.client import KubeClient
from proxy.kube.errors import ApiUnreachable
from proxy.kube.installation import Installation
from tests.support.waiting import soon


class Candidate:
    """A Leader on the real API server, with a connection that can be cut."""

    def __init__(self, client, place, duration, working):
        self.cut_off = False
        self.requests = 0
        self._client, self._working = client, working
        self.leader = LeaderElection(self, place, duration, [self._work])
        self.task = asyncio.create_task(self.leader.run())

    async def request(self, *arguments, **options):
        self.requests += 1
        if self.cut_off:
            raise ApiUnreachable("cut off")
        return await self._client.request(*arguments, **options)

    def list_pages(self, *arguments, **options):
        return self._client.list_pages(*arguments, **options)

    def watch(self, *arguments, **options):
        return self._client.watch(*arguments, **options)

    async def _work(self):
        assert not self._working
        self._working.append(self)
        try:
            await asyncio.Future()
        finally:
            self._working.remove(self)


@pytest.fixture
async def elect(cluster, namespace):
    client = await KubeClient.connect(cluster.kubeconfig)
    candidates, working = [], []

    def start(duration):
        candidates.extend(
            Candidate(client, Installation("guard", namespace).lease, duration, working) for _ in range(3)
        )
        return working

    start.candidates = candidates

    yield start
    assert not any(each.task.done() for each in candidates)
    for each in candidates:
        each.task.cancel()
    await asyncio.wait([each.task for each in candidates])
    await client.close()


async def test_a_leader_that_is_cut_off_stops_before_the_next_starts(elect):
    working = elect(2)
    first = await soon(lambda: working and working[0])
    first.cut_off = True
    await soon(lambda: working and working[0] is not first)
    assert not first.leader.leading


async def test_a_leader_that_resigns_hands_the_lease_back(elect, cluster, namespace):
    working = elect(10)
    first = await soon(lambda: working and working[0])
    await first.leader.resign()
    assert cluster.get(Installation("guard", namespace).lease.path)["spec"]["holderIdentity"] != first.leader.identity
    await soon(lambda: working and working[0] is not first)


async def test_those_that_wait_make_no_call_while_the_leader_renews(elect):
    working = elect(600)
    leader = await soon(lambda: working and working[0])
    others = [each for each in elect.candidates if each is not leader]

    async def renewals(count):
        for _ in range(count):
            last = leader.leader._seen
            leader.leader.reconciler.wake()
            await soon(lambda last=last: all(last != each.leader._seen == leader.leader._seen for each in others))
        await soon(lambda: not any(each.leader._turn.locked() for each in others))

    await soon(lambda: all(each.leader._watched.synced and each.leader._watched.value for each in elect.candidates))
    await renewals(2)
    before = [each.requests for each in others]
    await renewals(2)
    assert [each.requests for each in others] == before
