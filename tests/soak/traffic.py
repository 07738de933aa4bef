"""Paced reviews, and the verdict that each must get."""

import itertools
import json
import random
import re
import threading
import time
from collections import Counter
from typing import NamedTuple

from proxy.rules.patch.json_patch import apply_patch
from tests.bench.reviews import pod
from tests.support import reviews

NAMESPACES = [f"team{number}" for number in range(1, 6)]
PROBES = ("none",) * 5 + ("insecure", "file", "stored", "cel", "banned", "service")
"""Each Pod gives at most one policy a reason to deny it."""
API_SHARE = 0.2
CLIENTS = 4


class Verdict(NamedTuple):
    denial: str
    labels: dict


def make_pod(rng, number, probe):
    made = pod(rng, number, bad_every=1 if probe == "insecure" else number + 2)
    made["metadata"] = {"name": f"pod-{number}", "namespace": rng.choice(NAMESPACES), "labels": {"probe": probe}}
    return made


def revisions_in(verdict):
    found = re.findall(r"revision (\d+)\.", verdict.denial) or re.findall(r"\d+", verdict.labels.get("settings", ""))
    return sorted(set(map(int, found)))


class ThroughApi:
    def __init__(self, cluster):
        self._cluster = cluster

    def send(self, resource):
        reply = self._cluster.create(resource, dry_run=True)
        return Verdict(reply.message, reply.body["metadata"]["labels"] if reply.ok else {})


class Direct:
    """Calls the webhook as the API server does, for more reviews than one would pass on."""

    def __init__(self, proxy):
        self._connection = proxy.connect()
        self._token = proxy.token
        self._prefix = self._token()
        self._sent = 0
        self.close = self._connection.close

    def send(self, resource):
        self._sent += 1
        if self._sent % 25 == 0:
            self.close()
            self._prefix = self._token()
        for path in ("/mutate", "/validate"):
            review = reviews.review(resource)
            self._connection.request("POST", self._prefix + path, json.dumps(review).encode())
            response = json.load(self._connection.getresponse())["response"]
            assert response["uid"] == review["request"]["uid"], "the answer is for another review"
            if not response["allowed"]:
                return Verdict(reviews.message_of(response) or "no message", {})
            resource = apply_patch(resource, reviews.patch_of(response))
        return Verdict("", resource["metadata"]["labels"])


class Traffic:
    """A `with` block of reviews. Any revision from `settled` to `written` may be in force."""

    def __init__(self, cluster, proxy, service, rate, seed):
        self.settled = self.written = 0
        self.checked, self.wrong = Counter(), []
        self.turns = [threading.Lock() for _ in range(2 * CLIENTS)]
        """No review is under way while all are held."""
        self._service, self._numbers = service, itertools.count(1)
        self._done, self._counting = threading.Event(), threading.Lock()
        clients = [(ThroughApi(cluster), API_SHARE)] * CLIENTS + [
            (Direct(proxy), 1 - API_SHARE) for _ in range(CLIENTS)
        ]
        self._threads = [
            threading.Thread(target=self._run, args=(client, turn, rate * share / CLIENTS, random.Random(seed + index)))
            for index, ((client, share), turn) in enumerate(zip(clients, self.turns, strict=True))
        ]

    def __enter__(self):
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *_):
        self._done.set()
        for thread in self._threads:
            thread.join()

    def _run(self, client, turn, rate, rng):
        due = time.monotonic()
        while not self._done.wait(due - time.monotonic()):
            due = max(due + rng.expovariate(rate), time.monotonic())
            probe = rng.choice(PROBES)
            resource = make_pod(rng, next(self._numbers), probe)
            name, oldest = resource["metadata"]["name"], self.settled
            try:
                with turn:
                    verdict = client.send(resource)
                case = self._service.said.pop(name, "not asked") if probe == "service" else probe
                fault = "" if self._is_right(name, case, verdict, oldest) else verdict
            except Exception as error:
                case, fault = probe, repr(error)
            with self._counting:
                self.checked[case] += 1
            if fault:
                self.wrong.append(f"{name} ({case}, {type(client).__name__}, revision {oldest}): {fault}")

    def _is_right(self, name, case, verdict, oldest):
        denial, labels = verdict
        found = revisions_in(verdict)
        is_current = len(found) == 1 and oldest <= found[0] <= self.written
        match case:
            case "none" | "yes":
                return not denial and labels.get("stamp") == labels.get("cel-stamp") == name and is_current
            case "file" | "stored" | "cel":
                return f"{case} revision" in denial and is_current
            case "insecure":
                return "pod-security" in denial
            case "banned":
                return "banned" in denial and "failed" not in denial
            case "no":
                return "the service said no" in denial
            case _:
                return case != "not asked" and 'lookup "reply"' in denial
