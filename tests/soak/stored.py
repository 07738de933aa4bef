"""Stored objects that come, change and go, and a model of what `scan` and `reconcile` must make of them."""

import itertools
import random
import threading
from collections import Counter
from typing import NamedTuple

from tests.soak.images import STATES
from tests.soak.traffic import NAMESPACES
from tests.support import reviews
from tests.support.reconciling import config_map
from tests.support.reports import WG_POLICY

POPULATION = 30
REPORTS, CONFIG_MAPS = "policyreports", "configmaps"


class Key(NamedTuple):
    resource: str
    namespace: str
    name: str


class Item(NamedTuple):
    """A ConfigMap, or with an `image` a Pod."""

    uid: str
    role: str = ""
    has_team: bool = True
    value: str = ""
    image: str = ""


def bystanders():
    """Each has the name or the labels of a generated object, and is not ours."""
    labels = {"app.kubernetes.io/managed-by": "kyverno", "generate.kyverno.io/policy-name": "echo"}
    return [config_map(namespace, "echo-bystander", {"value": "mine"}, labels=labels) for namespace in NAMESPACES]


class Stored:
    """A `with` block of writes. `may_write` and `may_delete` count the changes that call for a write of each object."""

    def __init__(self, site, rate, seed):
        self.changes, self.failure = Counter(), None
        self.may_write, self.may_delete = Counter(), Counter()
        self.turn = threading.RLock()
        """Nothing is written while it is held."""
        self._cluster, self._images, self._stalls, self._rate = site.cluster, site.images, site.stalls, rate
        self._random, self._numbers = random.Random(seed), itertools.count(1)
        self._items, self._revision = {}, 0
        self._wanted = self._predict()
        self._recent = set(self._wanted)
        """All that was wanted since the cluster last agreed with the model."""
        self._recent_pods = set()
        """The reports that the Pods of that time would have."""
        self._done, self._thread = threading.Event(), threading.Thread(target=self._run)
        # The targets are changed once for the first revision.
        self.may_write.update(self._wanted.keys())

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._done.set()
        self._thread.join()

    def revise(self, revision):
        with self.turn:
            self._revision = revision
            self._wanted = self._predict()

    def allow_image_errors(self):
        """A Pod that is judged while the registry is away may have a report of that error for a time."""
        with self.turn:
            self.may_write.update(self._recent_pods)
            self.may_delete.update(self._recent_pods)

    def tamper(self):
        """Edits one object of each process's and deletes another. Call it while the cluster agrees with the model."""
        for resource, root in ((CONFIG_MAPS, "/api/v1"), (REPORTS, WG_POLICY)):
            ours = sorted(key for key in self._wanted if key.resource == resource and key.name != "target")
            edit = {"data": {"revision": "none"}} if resource == CONFIG_MAPS else {"results": []}
            for key, call in zip(self._random.sample(ours, len(ours)), (("PATCH", edit), ("DELETE",)), strict=False):
                self.may_write[key] += 1
                path = f"{root}/namespaces/{key.namespace}/{resource}/{key.name}"
                reply = self._cluster.request(call[0], path, *call[1:])
                assert reply.ok, reply.message
                self.changes["tampered"] += 1

    def settle(self, *, is_revised):
        """Waits until the cluster holds just what the model predicts. Gives the number of objects compared."""
        with self.turn:
            if is_revised:
                # A process may see the revision before or after any other change since the last comparison.
                self.may_write.update(self._recent)
            self._stalls.until(self._compare)
            self._recent = set(self._wanted)
            self._recent_pods = {_report(place[0], item) for place, item in self._items.items() if item.image}
            return len(self._wanted)

    def _predict(self):
        revision = str(self._revision)
        wanted = {Key(CONFIG_MAPS, namespace, "target"): {"revision": revision} for namespace in NAMESPACES}
        for (namespace, name), item in self._items.items():
            report = _report(namespace, item)
            if item.image not in ("", "signed"):
                wanted[report] = [f"{name} audited-images fail"]
            if not item.has_team:
                wanted[report] = [f"{name} team fail {revision}"]
            if item.role == "trigger":
                wanted[Key(CONFIG_MAPS, namespace, f"echo-{name}")] = {"value": item.value, "revision": revision}
                wanted[Key(CONFIG_MAPS, namespace, f"copy-{name}")] = {"revision": revision, "banned": "banned"}
        return wanted

    def _compare(self):
        expected = self._wanted | {_key(CONFIG_MAPS, each): each["data"] for each in bystanders()}
        for (namespace, name), item in self._items.items():
            if not item.image:
                expected[Key(CONFIG_MAPS, namespace, name)] = {"value": item.value}
        found = {_key(REPORTS, each): _findings(each) for each in self._cluster.get(f"{WG_POLICY}/{REPORTS}")["items"]}
        for each in self._cluster.get(f"/api/v1/{CONFIG_MAPS}")["items"]:
            if each["metadata"]["namespace"] in NAMESPACES:
                found[_key(CONFIG_MAPS, each)] = each.get("data")
        differences = [
            f"{'/'.join(key)} is {found.get(key, 'missing')}, and should be {expected.get(key, 'gone')}"
            for key in sorted(expected.keys() | found.keys())
            if found.get(key) != expected.get(key)
        ]
        assert not differences, f"{len(differences)} objects differ from the model: {'; '.join(differences[:5])}"

    def _run(self):
        try:
            while not self._done.wait(self._random.expovariate(self._rate)):
                with self.turn:
                    self._change()
                    self._account()
        except Exception as error:
            self.failure = error

    def _account(self):
        before, self._wanted = self._wanted, self._predict()
        self.may_write.update(key for key, content in self._wanted.items() if before.get(key) != content)
        self.may_delete.update(before.keys() - self._wanted.keys())
        self._recent.update(self._wanted)

    def _change(self):
        choice = self._random.choice
        if self._random.random() > len(self._items) / (2 * POPULATION):
            # A name is never used twice, so that whatever a process keeps by name shows as growth.
            place = choice(NAMESPACES), f"item-{next(self._numbers)}"
            choice((self._write, self._write, self._write, self._add_pod, self._drop_litter))(*place)
            return
        place = choice(list(self._items))
        if self._items[place].image or self._random.random() < 0.6:
            kind = "Pod" if self._items.pop(place).image else "ConfigMap"
            self._cluster.delete(config_map(*place, kind=kind))
            self.changes["deleted"] += 1
        else:
            self._write(*place)

    def _apply(self, document):
        while True:
            stop_timing = self._stalls.start_timing()
            try:
                return self._cluster.apply(document)
            except AssertionError as refusal:
                if not stop_timing().explains(str(refusal)):
                    raise

    def _write(self, namespace, name):
        choice = self._random.choice
        role, has_team, value = choice(("trigger", "trigger", "plain")), choice((True, False)), choice("abc")
        labels = {"role": role} | ({"team": "a"} if has_team else {})
        stored = self._apply(config_map(namespace, name, {"value": value}, labels=labels))
        self._items[namespace, name] = Item(stored["metadata"]["uid"], role, has_team, value)
        self.changes["written"] += 1

    def _add_pod(self, namespace, name):
        state = self._random.choice(STATES)
        pod = reviews.restricted_pod(name, namespace=namespace, labels={"probe": "none"})
        pod["spec"]["containers"][0]["image"] = self._images.pinned(f"audited/{state}")
        self._items[namespace, name] = Item(self._apply(pod)["metadata"]["uid"], image=state)
        self._recent_pods.add(_report(namespace, self._items[namespace, name]))
        self.changes["written"] += 1

    def _drop_litter(self, namespace, name):
        """The cleanup policy must delete it."""
        self._apply(config_map(namespace, name, {"value": "a"}, labels={"role": "litter", "team": "a"}))
        self.may_delete[Key(CONFIG_MAPS, namespace, name)] += 1
        self.changes["written"] += 1


def _report(namespace, item):
    return Key(REPORTS, namespace, f"admission-proxy-{item.uid}")


def _key(resource, found):
    return Key(resource, found["metadata"]["namespace"], found["metadata"]["name"])


def _findings(report):
    def line(result):
        revision = result.get("message", "").partition("team revision ")[2].partition(".")[0]
        return f"{report['scope']['name']} {result['policy']} {result['result']} {revision}".strip()

    return [line(result) for result in report.get("results", [])]
