"""The registry of the soak, and the images that its Pods name."""

import time
from collections import deque
from contextlib import contextmanager

from tests.support.pki import new_key
from tests.support.registry import Registry

REPOSITORIES = ("classic", "cel", "audited")
"""Each has a policy of its own."""
STATES = ("signed", "unsigned", "forged")


class Images(Registry):
    """`epoch` is odd during an outage, so a call met none if it was the same even number before and after."""

    def __init__(self):
        super().__init__()
        self.requests = deque(maxlen=0)
        self.key, self.epoch = new_key(), 0
        for repository in REPOSITORIES:
            self.signed(f"{repository}/signed", self.key)
            self.push(f"{repository}/unsigned")
            self.signed(f"{repository}/forged", new_key())

    def tagged(self, name):
        return f"{self.host}/{name}:v1"

    def pinned(self, name):
        return f"{self.tagged(name)}@{self.tags[name, 'v1']}"

    @contextmanager
    def outage(self):
        self.epoch += 1
        self.before = lambda call: call.reply(b"", 503) or True
        try:
            yield
        finally:
            self.before = lambda call: False
            time.sleep(1)  # A review may still join a call that has failed.
            self.epoch += 1
