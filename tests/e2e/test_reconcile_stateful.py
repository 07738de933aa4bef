"""Random edits of triggers, sources, policies and generated objects, with kills and broken watches.

After each round the cluster must come to hold just what a model of the rules predicts.
"""

import asyncio
import os
import random
import threading
from contextlib import contextmanager

import pytest

from tests.support.cluster import Cluster
from tests.support.installed import MANIFESTS
from tests.support.reconciling import Reconciling, config_map, generating
from tests.support.relay import Relay
from tests.support.waiting import eventually

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1800)]

SEEDS = [int(each) for each in os.environ.get("RECONCILE_SEEDS", "1,2,3").split(",")]
ROUNDS = int(os.environ.get("RECONCILE_ROUNDS", "10"))
TRIGGERS = ("a", "b", "c", "d")
SOURCES = ("s1", "s2")
NAME = "{{request.object.metadata.name}}"


def generating_in_cel(name, role, namespace, version):
    made = {
        "apiVersion": 'dyn("v1")',
        "kind": 'dyn("ConfigMap")',
        "metadata": 'dyn({"name": object.metadata.name + "-cel"})',
        "data": f'dyn({{"value": string(object.data.value), "version": "{version}"}})',
    }
    fields = ", ".join(f'"{key}": {text}' for key, text in made.items())
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE", "UPDATE"], "resources": ["configmaps"]}
    spec = {
        "evaluation": {"synchronize": {"enabled": True}, "generateExisting": {"enabled": True}},
        "matchConstraints": {"resourceRules": [rule], "objectSelector": {"matchLabels": {"role": role}}},
        "generate": [{"expression": f'generator.Apply("{namespace}", [{{{fields}}}])'}],
    }
    kind = {"apiVersion": "policies.kyverno.io/v1beta1", "kind": "GeneratingPolicy"}
    return kind | {"metadata": {"name": name}, "spec": spec}


def noting(name, role, namespace):
    """It changes a stored object: the board has the last value of each trigger that matched."""
    policy = generating(name, role, {})
    rule = policy["spec"]["rules"][0]
    del rule["generate"]
    rule["mutate"] = {
        "mutateExistingOnPolicyUpdate": True,
        "targets": [{"apiVersion": "v1", "kind": "ConfigMap", "namespace": namespace, "name": "board"}],
        "patchStrategicMerge": {"data": {NAME: "{{request.object.data.value}}"}},
    }
    return policy


@contextmanager
def relayed(cluster, folder):
    """Gives the kubeconfig, and a function that puts the relay in a state."""
    loop, relay = asyncio.new_event_loop(), Relay(cluster, folder)
    thread = threading.Thread(target=loop.run_forever, daemon=True)
    thread.start()
    asyncio.run_coroutine_threadsafe(relay.__aenter__(), loop).result()
    try:
        yield relay.kubeconfig, lambda state: loop.call_soon_threadsafe(relay.become, state)
    finally:
        asyncio.run_coroutine_threadsafe(relay.__aexit__(), loop).result()
        loop.call_soon_threadsafe(loop.stop)
        thread.join()


class World:
    """The cluster, and beside it the model: plain maps of what has been written."""

    def __init__(self, cluster, chance):
        self.cluster, self.chance = cluster, chance
        self.home, self.sources_in, self.out = (cluster.new_namespace() for _ in range(3))
        self.role = self.home
        self.triggers, self.sources, self.version = {}, {}, None
        self.once = set()
        """The unsynchronized objects that should be there."""
        self.serial, self.cel_version = 0, None
        self.board = cluster.apply(config_map(self.home, "board"))
        self.bystander = cluster.apply(config_map(self.out, "bystander", {"mine": "yes"}))
        target = {"namespace": self.out, "generateExisting": True}
        self.target = target
        listed = {"cloneList": {"namespace": self.sources_in, "kinds": ["v1/ConfigMap"]}}
        copies = generating(f"{self.role}-copies", f"{self.role}-all", target | listed)
        for key in ("apiVersion", "kind", "name"):
            del copies["spec"]["rules"][0]["generate"][key]
        clone = {"name": f"{NAME}-clone", "clone": {"namespace": self.sources_in, "name": "s1"}}
        once = {"name": f"{NAME}-{{{{random('[a-z]{{6}}')}}}}", "data": {"data": {"once": NAME}}, "synchronize": False}
        self.standing = [
            copies,
            noting(f"{self.role}-board", self.role, self.home),
            generating(f"{self.role}-clone", self.role, target | clone),
            generating(f"{self.role}-once", f"{self.role}-once", target | once),
        ]
        for policy in self.standing:
            cluster.apply(policy)
        cluster.apply(config_map(self.home, "all", labels={"role": f"{self.role}-all"}))
        self.edit_policy()
        self.edit_cel_policy()

    def _cel_policy(self):
        return generating_in_cel(f"{self.role}-cel", self.role, self.out, self.cel_version)

    def _policy(self):
        data = {"data": {"data": {"value": "{{request.object.data.value}}", "version": str(self.version)}}}
        return generating(f"{self.role}-data", self.role, self.target | data | {"name": f"{NAME}-data"})

    def _next(self):
        self.serial += 1
        return str(self.serial)

    def edit_trigger(self):
        name, value, matches = self.chance.choice(TRIGGERS), self._next(), self.chance.random() < 0.8
        self.cluster.apply(
            config_map(self.home, name, {"value": value}, labels={"role": self.role if matches else "no"})
        )
        self.triggers[name] = value if matches else None

    def delete_trigger(self):
        name = self.chance.choice(TRIGGERS)
        self.cluster.delete(config_map(self.home, name))
        self.triggers.pop(name, None)

    def add_trigger_of_once(self):
        name = f"once-{self._next()}"
        self.cluster.apply(config_map(self.home, name, labels={"role": f"{self.role}-once"}))
        self.once.add(name)

    def edit_source(self):
        name = self.chance.choice(SOURCES)
        self.sources[name] = self._next()
        self.cluster.apply(config_map(self.sources_in, name, {"source": self.sources[name]}))

    def delete_source(self):
        name = self.chance.choice(SOURCES)
        self.cluster.delete(config_map(self.sources_in, name))
        self.sources.pop(name, None)

    def edit_policy(self):
        self.version = self._next()
        self.cluster.apply(self._policy())

    def delete_policy(self):
        self.cluster.delete(self._policy())
        self.version = None

    def edit_cel_policy(self):
        self.cel_version = self._next()
        self.cluster.apply(self._cel_policy())

    def delete_cel_policy(self):
        self.cluster.delete(self._cel_policy())
        self.cel_version = None

    def spoil_generated(self):
        spoiled = {"data": {"spoiled": "yes"}, "metadata": {"labels": {"added": "yes"}}}
        self.cluster.request("PATCH", self.cluster.path_of(self._some_generated()), spoiled)

    def delete_generated(self):
        self.cluster.delete(self._some_generated())

    def _some_generated(self):
        names = [*SOURCES, *(f"{name}-{suffix}" for name in TRIGGERS for suffix in ("data", "clone", "cel"))]
        return config_map(self.out, self.chance.choice(names))

    def predicted(self):
        wanted = {"bystander": {"mine": "yes"}} | {name: {"source": value} for name, value in self.sources.items()}
        for name, value in self.triggers.items():
            if value and self.version:
                wanted[f"{name}-data"] = {"value": value, "version": self.version}
            if value and self.cel_version:
                wanted[f"{name}-cel"] = {"value": value, "version": self.cel_version}
            if value and "s1" in self.sources:
                wanted[f"{name}-clone"] = {"source": self.sources["s1"]}
        return wanted, sorted(self.once)

    def stored(self):
        return self.cluster.get(f"/api/v1/namespaces/{self.out}/configmaps")["items"]

    def is_as_predicted(self):
        items = {each["metadata"]["name"]: each["data"] for each in self.stored()}
        once = sorted(data["once"] for data in items.values() if "once" in data)
        assert ({name: data for name, data in items.items() if "once" not in data}, once) == self.predicted()
        assert not any("added" in each["metadata"].get("labels", {}) for each in self.stored())
        board = self.cluster.get(self.cluster.path_of(self.board)).get("data", {})
        assert all(board.get(name) == value for name, value in self.triggers.items() if value)
        return True


@pytest.fixture(scope="module")
def own_cluster(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("stateful")) as cluster:
        cluster.kubectl("create", "-f", MANIFESTS / "crds.yaml")
        yield cluster


@pytest.mark.parametrize("seed", SEEDS)
def test_it_always_arrives_at_what_the_model_predicts(own_cluster, tmp_path, seed):
    chance, cluster = random.Random(seed), own_cluster
    world = World(cluster, chance)
    edits = [world.edit_trigger] * 5 + [world.edit_source, world.spoil_generated, world.delete_generated] * 2
    edits += [world.delete_trigger, world.edit_policy, world.edit_cel_policy, world.add_trigger_of_once] * 2 + [
        world.delete_source,
        world.delete_policy,
        world.delete_cel_policy,
    ]
    with (
        relayed(cluster, tmp_path) as (kubeconfig, become),
        Reconciling(cluster, cluster.new_namespace(), "--max-deletes=1000", kubeconfig=kubeconfig) as process,
    ):
        for number in range(ROUNDS):
            fault, moment = ("none", "kill", "cut", "kill")[number % 4], chance.randrange(12)
            for step in range(16):
                chance.choice(edits)()
                if step == moment and fault != "none":
                    process.crash() if fault == "kill" else become("closed")
            if fault == "kill":
                process.start(wait=False)
            become("open") if fault == "cut" else None
            eventually(world.is_as_predicted, timeout=90)
        # It stays there: a restart has nothing to do, and what a user then deletes of the unsynchronized stays away.
        process.stop()
        for item in world.stored():
            if "once" in item["data"]:
                cluster.delete(config_map(world.out, item["metadata"]["name"]))
        world.once.clear()
        process.start()
        assert process.writes == 0 and world.is_as_predicted()
        assert cluster.get(cluster.path_of(world.bystander)) == world.bystander
        assert not [
            line
            for line in process.logs("work failed")
            if "API server" not in line["cause"] and " " not in line["cause"]
        ]
    for policy in world.standing:
        cluster.delete(policy)
    world.delete_policy()
    world.delete_cel_policy()
