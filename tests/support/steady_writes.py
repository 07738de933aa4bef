"""Constant writes under `label_policy()`, none of which may fail or be wrongly admitted."""

import threading

from tests.support.reviews import config_map, pod
from tests.support.waiting import eventually


class SteadyWrites:
    """Good and bad Pods in turn, from two clients. No write is in flight while every lock in `turns` is held.

    `also_fails_open` adds bad ConfigMaps, for a policy under `failurePolicy: Ignore`.
    """

    def __init__(self, cluster, *, also_fails_open=False):
        self._also_fails_open = also_fails_open
        self.turns = [threading.Lock(), threading.Lock()]
        self._cluster = cluster
        self._wrong, self._rounds = [], 0
        self._done = threading.Event()
        self._threads = [threading.Thread(target=self._write, args=(turn,)) for turn in self.turns]

    def __enter__(self):
        for thread in self._threads:
            thread.start()
        self.go_on()
        return self

    def __exit__(self, *_):
        self.go_on()
        self._done.set()
        for thread in self._threads:
            thread.join()
        assert self._wrong == []

    def go_on(self, rounds=6):
        goal = self._rounds + rounds
        eventually(lambda: self._rounds >= goal)

    def _write(self, turn):
        named = {"generateName": "web-", "namespace": "default"}
        while not self._done.wait(0.04):
            with turn:
                good = self._cluster.create(pod() | {"metadata": named | {"labels": {"team": "a"}}})
                bad = self._cluster.create(pod() | {"metadata": named})
                if self._also_fails_open and self._cluster.create(config_map(), dry_run=True).ok:
                    self._wrong.append("a bad ConfigMap was admitted")
            if not good.ok:
                self._wrong.append(good.message)
            if "blocked due to the following policies" not in bad.message:
                self._wrong.append(bad.message or "a bad Pod was admitted")
            self._rounds += 1
