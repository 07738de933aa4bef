"""Hundreds of TLS connections at once, as from an API server that restarts, also while `serve` stops."""

import json
import signal
from contextlib import ExitStack, closing

import pytest

from proxy.server.http.listener import fit_open_files
from tests.support import reviews
from tests.support.callers import ANSWERED, Callers, throttled
from tests.support.pki import Authority, new_key, rsa_key
from tests.support.proxy import Proxy

BURST = 600
KEYS = {"P-256": new_key, "RSA-2048": lambda: rsa_key(2048), "RSA-4096": lambda: rsa_key(4096)}


@pytest.fixture
def start(tmp_path):
    fit_open_files(BURST)
    with ExitStack() as stack:

        def proxy_with(key, *flags):
            ca, cert, key_file = Authority().write(tmp_path, key=KEYS[key]())
            # A stall of the machine must not count as a slow client, or as overload.
            flags = ("--read-timeout=2m", "--review-timeout=2m", "--tls-cert", cert, "--tls-key", key_file, *flags)
            return stack.enter_context(Proxy(*flags, ca_pem=ca.read_bytes()))

        yield proxy_with


@pytest.mark.parametrize("key", ["P-256", *(pytest.param(key, marks=pytest.mark.slow) for key in list(KEYS)[1:])])
def test_connections_that_open_at_once_are_all_answered(start, key):
    assert Callers(start(key)).run(BURST) == {ANSWERED: BURST}


@pytest.mark.slow
@pytest.mark.parametrize("memory", ["768Mi", "256Mi"])
def test_every_caller_who_has_connected_is_answered_during_sigterm_on_a_starved_core(start, memory):
    proxy = start("RSA-2048", "--max-memory", memory)
    proxy.process.send_signal(signal.SIGSTOP)

    def stop():
        proxy.process.send_signal(signal.SIGTERM)
        proxy.process.send_signal(signal.SIGCONT)
        with throttled(proxy.process, runs=0.02, rests=0.08):
            assert proxy.process.wait(timeout=60) == 0

    assert Callers(proxy).run(BURST, stop) == {ANSWERED: BURST}


def test_a_review_that_reaches_a_frozen_process_with_sigterm_is_answered(start):
    proxy = start("P-256")
    body = json.dumps(reviews.review(reviews.pod()))
    with closing(proxy.connect()) as used, closing(proxy.connect()) as idle:
        for connection in (used, idle):
            connection.request("POST", "/validate", body)
            connection.getresponse().read()
        proxy.process.send_signal(signal.SIGSTOP)
        used.request("POST", "/validate", body)
        proxy.process.send_signal(signal.SIGTERM)
        proxy.process.send_signal(signal.SIGCONT)
        assert "response" in json.load(used.getresponse())
        assert proxy.process.wait(timeout=60) == 0
        assert idle.sock.recv(1) == b""
