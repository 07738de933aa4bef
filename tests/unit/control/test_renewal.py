from datetime import UTC, datetime, timedelta

import pytest

from proxy.control.certificates import controller as certificates
from proxy.control.certificates.controller import Keys, Renewal
from proxy.control.certificates.issue import Pair
from proxy.kube.ca_bundle import read_bundle

DAY = 86400
RENEWAL = Renewal(["proxy.example", "127.0.0.1"], lifetime=90 * DAY, overlap=600)


def advance(keys, registered_for=0, *, forced=False, renewal=RENEWAL):
    return renewal.advance(keys, forced=forced, registered_for=registered_for)


def move_clock(monkeypatch, days):
    class Later(datetime):
        @classmethod
        def now(cls, tz=None):
            return datetime.now(UTC) + timedelta(days=days)

    monkeypatch.setattr(certificates, "datetime", Later)


def test_a_young_certificate_is_left_alone(monkeypatch):
    keys = advance(Keys())
    move_clock(monkeypatch, 59)
    assert RENEWAL.usable(keys.serving, keys.bundle)
    assert advance(keys, DAY) == keys


def test_the_next_ca_is_trusted_before_it_is_used_and_the_old_one_after(monkeypatch):
    first = advance(Keys())
    with monkeypatch.context() as patch:
        move_clock(patch, 61)
        staged = advance(first)
    assert staged.serving == first.serving and len(read_bundle(staged.bundle)) == 2
    assert advance(staged, 1) == staged

    promoted = advance(staged, 6)
    assert promoted == Keys(staged.bundle, staged.next)
    assert advance(promoted, 599) == promoted and RENEWAL.usable(first.serving, promoted.bundle)

    last = advance(promoted, 600)
    assert RENEWAL.usable(last.serving, last.bundle) and not RENEWAL.usable(first.serving, last.bundle)


def test_a_new_address_gets_a_certificate_at_once():
    keys, moved = advance(Keys()), RENEWAL._replace(hosts=["elsewhere.example"])
    renewed = advance(keys, renewal=moved)
    assert moved.usable(renewed.serving, renewed.bundle) and RENEWAL.usable(keys.serving, renewed.bundle)


def test_an_expired_certificate_is_replaced_at_once(monkeypatch):
    keys = advance(Keys())
    move_clock(monkeypatch, 91)
    assert advance(keys).serving not in (keys.serving, Pair(b"", b""))


@pytest.mark.parametrize("damage", ["bundle", "certificate", "key", "other key"])
def test_damaged_contents_are_replaced(damage):
    keys, other = advance(Keys()), advance(Keys())
    damaged = {
        "bundle": keys._replace(bundle=b"junk"),
        "certificate": keys._replace(serving=Pair(b"junk", keys.serving.key)),
        "key": keys._replace(serving=Pair(keys.serving.certificate, b"junk")),
        "other key": keys._replace(serving=Pair(keys.serving.certificate, other.serving.key)),
    }[damage]
    assert not RENEWAL.usable(damaged.serving, damaged.bundle)
    repaired = advance(damaged)
    assert RENEWAL.usable(repaired.serving, repaired.bundle)


def test_the_stored_form_keeps_its_keys_and_those_of_later_releases():
    staged = advance(advance(Keys()), forced=True)
    secret = staged.stored_in({"data": {"later": "eA=="}})
    assert set(secret["data"]) == {"ca.crt", "tls.crt", "tls.key", "next.crt", "next.key", "later"}
    assert Keys.of(secret) == staged
