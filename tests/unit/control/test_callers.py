"""The life of tokens and keys, on a clock that the test moves."""

import pytest

from proxy.control.callers import gate as gate_module
from proxy.control.callers import issuer as issuer_module
from proxy.control.callers.gate import Gate
from proxy.control.callers.issuer import KEY_LIFETIME, Issuer
from proxy.control.webhooks.tokens import KEYRING_ANNOTATION, Keyring, sign, with_prefix
from proxy.kube.errors import ApiError
from proxy.kube.installation import NAMESPACE_ANNOTATION
from proxy.kube.reconciler import describe

HOOK = {"name": "validate.fail.admission-proxy", "clientConfig": {"service": {"path": "/validate/fail"}}}
RELEASED = {"metadata": {"annotations": {NAMESPACE_ANNOTATION: "ours"}}, "webhooks": [HOOK]}


class World:
    """Two configurations and their leader."""

    def __init__(self):
        self.now = 1_800_000_000.0
        self.stored = [None, None]
        self.old_replicas = False
        self.gate = self.replica()
        self.issuer = Issuer(self.gate, lambda: not self.old_replicas, required=True, rotation=60)

    def replica(self):
        gate = Gate(required=True, rotation=60)
        gate.observe(self.stored, synced=True)
        return gate

    def store(self, *configurations):
        self.stored = list(configurations)
        self.gate.observe(self.stored, synced=True)

    def after(self, seconds):
        """The leader's next write. Returns the prefix that it registers."""
        self.now += seconds
        keyring = self.issuer.wanted()
        annotations = {NAMESPACE_ANNOTATION: "ours", KEYRING_ANNOTATION: keyring.annotation}
        written = {"metadata": {"annotations": annotations}, "webhooks": [with_prefix(HOOK, keyring.prefix, "")]}
        self.store(written, written)
        return keyring.prefix


@pytest.fixture
def world(monkeypatch):
    monkeypatch.setattr(gate_module, "monotonic", lambda: made.now)
    monkeypatch.setattr(issuer_module, "time", lambda: made.now)
    made = World()
    return made


def counts(gate, prefix):
    return gate.admit(prefix + "/validate") == "/validate"


def test_a_replaced_token_counts_for_one_more_period_on_new_replicas_too(world):
    first = world.after(0)
    assert world.after(59) == first != world.after(1)
    world.after(59)
    assert counts(world.gate, first) and counts(world.replica(), first)
    world.after(1)
    assert not counts(world.gate, first) and not counts(world.replica(), first)


def test_no_token_ends_while_one_configuration_cannot_be_written(world):
    first = world.after(0)
    behind = world.stored[1]
    second = world.after(60)
    for _ in range(3):
        world.store(world.stored[0], behind)
        assert counts(world.gate, first)
        world.now += 600
        assert world.issuer.wanted().prefix == second


def test_a_cut_off_replica_follows_one_change_of_key_and_asks_for_a_retry_after_the_second(world):
    world.after(0)
    stranded = world.replica()
    stranded.observe(world.stored, synced=False)
    assert counts(stranded, world.after(KEY_LIFETIME))
    unknown = world.after(KEY_LIFETIME)
    assert not counts(stranded, unknown) and stranded.refuse(unknown + "/validate")


def test_whoever_once_read_the_keyring_loses_its_use(world):
    world.after(0)
    read = world.gate.keyring
    last = world.after(KEY_LIFETIME)
    world.after(KEY_LIFETIME)
    assert counts(world.gate, last)
    world.after(60)
    assert not any(counts(world.gate, sign(key, world.gate.keyring.serial)) for key in read.keys)


@pytest.mark.parametrize("annotation", [None, "", "[]", '{"key": 1}'])
def test_a_lost_keyring_is_written_again_and_opens_nothing(world, annotation):
    token = world.after(0)
    damaged = world.stored[0] | {"metadata": {"annotations": {KEYRING_ANNOTATION: annotation}}}
    assert Keyring.of(damaged) is None
    world.store(*[None if annotation is None else damaged] * 2)
    assert counts(world.gate, token) and not counts(world.gate, "") and not counts(world.replica(), "")
    assert world.after(1) == token


def test_plain_paths_count_while_they_are_registered_and_a_moment_longer(world):
    world.old_replicas = True
    world.store(RELEASED, RELEASED)
    assert world.after(0) == world.after(3600) == "" and counts(world.gate, "")
    world.old_replicas = False
    assert world.after(1) and counts(world.replica(), "")
    world.after(15)
    assert not counts(world.gate, "") and not world.gate.refuse("/validate")


def test_an_old_leader_that_takes_the_token_out_is_followed(world):
    world.after(0)
    world.old_replicas = True
    world.store(*[world.stored[0] | {"webhooks": [HOOK]}] * 2)
    assert counts(world.gate, "") and world.after(1) == ""


def test_an_upgrade_with_no_webhook_yet_still_waits_for_old_replicas(world):
    world.old_replicas = True
    world.store(*[RELEASED | {"webhooks": []}] * 2)
    assert world.after(0) == ""


def test_a_replica_cut_off_during_the_upgrade_closes_plain_paths_by_itself(world):
    world.old_replicas = True
    world.store(RELEASED, RELEASED)
    world.after(0)
    stranded = world.replica()
    stranded.observe(world.stored, synced=False)
    world.old_replicas = False
    assert counts(stranded, world.after(1)) and counts(stranded, "")
    world.now += 60
    assert not counts(stranded, "")


def test_the_api_servers_words_are_logged_without_token_or_key(world):
    token, keyring = world.after(0), world.gate.keyring
    text = describe(ApiError(500, message=f'Post "https://ours{token}/validate": EOF; {keyring.annotation}'))
    assert "EOF" in text and not any(secret in text for secret in (token[-32:], *keyring.keys))
