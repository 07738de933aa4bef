"""Paced reviews, and the verdict that each must get."""

import itertools
import json
import math
import random
import re
import threading
import time
from collections import Counter
from contextlib import closing
from typing import NamedTuple

from proxy.rules.patch.json_patch import apply_patch
from tests.bench.reviews import pod
from tests.soak.images import STATES
from tests.support import reviews

NAMESPACES = [f"team{number}" for number in range(1, 6)]
IMAGE_PROBES = tuple(f"{repository}/{state}" for repository in ("classic", "cel") for state in STATES)
PROBES = (("none",) * 5 + ("insecure", "file", "stored", "cel", "banned", "service")) * 3 + IMAGE_PROBES
"""Each Pod gives at most one policy a reason to deny it."""
API_SHARE = 0.2
CLIENTS = 4


class Verdict(NamedTuple):
    denial: str
    labels: dict = {}  # noqa: RUF012
    image: str = ""


def _admitted(resource):
    return Verdict("", resource["metadata"]["labels"], resource["spec"]["containers"][0]["image"])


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

    def close(self):
        """Each call has its own connection."""

    def send(self, resource):
        reply = self._cluster.create(resource, dry_run=True)
        return _admitted(reply.body) if reply.ok else Verdict(reply.message)


class Direct:
    """Calls the webhook as the API server does, for more reviews than one would pass on."""

    def __init__(self, proxy):
        self._connection = proxy.connect()
        self._token = proxy.token
        self._sent, self._renewed = 0, -math.inf
        self.close = self._connection.close

    def send(self, resource):
        self._sent += 1
        if self._sent % 25 == 0 or time.monotonic() > self._renewed + 5:
            self.close()
            self._prefix, self._renewed = self._token(), time.monotonic()
        for path in ("/mutate", "/validate"):
            review = reviews.review(resource)
            self._connection.request("POST", self._prefix + path, json.dumps(review).encode())
            response = json.load(self._connection.getresponse())["response"]
            assert response["uid"] == review["request"]["uid"], "the answer is for another review"
            if not response["allowed"]:
                return Verdict(reviews.message_of(response) or "no message")
            resource = apply_patch(resource, reviews.patch_of(response))
        return _admitted(resource)


class Traffic:
    """A `with` block of reviews. Any revision from `settled` to `written` may be in force."""

    def __init__(self, site, rate, seed):
        self.settled = self.written = 0
        self.checked, self.wrong, self.starved = Counter(), [], []
        self.turns = [threading.Lock() for _ in range(2 * CLIENTS)]
        """No review is under way while all are held."""
        self._site, self._numbers = site, itertools.count(1)
        self._done, self._counting = threading.Event(), threading.Lock()
        clients = [(ThroughApi(site.cluster), API_SHARE)] * CLIENTS + [
            (Direct(site.proxy), 1 - API_SHARE) for _ in range(CLIENTS)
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

    def ask_about(self, image, state):
        """One more Pod, with an image that the registry has just been given."""
        with closing(Direct(self._site.proxy)) as client:
            self._check(client, random.Random(0), f"{image.partition('/')[0]}/{state}", image)

    def _run(self, client, turn, rate, rng):
        due = time.monotonic()
        while not self._done.wait(due - time.monotonic()):
            due = max(due + rng.expovariate(rate), time.monotonic())
            probe = rng.choice(PROBES)
            with turn:
                self._check(client, rng, probe, probe if probe in IMAGE_PROBES else "")

    def _check(self, client, rng, probe, image):
        site = self._site
        resource = make_pod(rng, next(self._numbers), "none" if image else probe)
        if image:
            resource["spec"]["containers"][0]["image"] = site.images.tagged(image)
        name, oldest, epoch = resource["metadata"]["name"], self.settled, site.images.epoch
        stop_timing = site.stalls.start_timing()
        try:
            verdict = client.send(resource)
        except Exception as error:
            client.close()
            verdict = Verdict(repr(error))
        took = stop_timing()
        case = site.service.said.pop(name, "not asked") if probe == "service" else probe
        with self._counting:
            self.checked[case] += 1
        if image:
            met_outage = epoch % 2 or epoch != site.images.epoch
            is_right = image_is_right(case, verdict, site.images.pinned(image), met_outage)
        else:
            is_right = self._is_right(name, case, verdict, oldest)
        if not is_right:
            line = f"{name} ({case}, {type(client).__name__}, revision {oldest}, {took}): {verdict}"
            (self.starved if took.explains(verdict.denial) else self.wrong).append(line)

    def _is_right(self, name, case, verdict, oldest):
        denial, labels, _ = verdict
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


def image_is_right(case, verdict, pinned, met_outage):
    """An outage of the registry may deny a signed image. Nothing may admit another."""
    if not verdict.denial:
        return case.endswith("/signed") and verdict.image == pinned
    if "unavailable" in verdict.denial:
        return bool(met_outage)
    return not case.endswith("/signed") and "signature" in verdict.denial
