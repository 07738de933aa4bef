"""A `serve` that cannot do its job says so, and never passes for one that can."""

import json
import socket
import subprocess
import sys

import pytest

from tests.support.proxy import Proxy
from tests.support.reviews import label_policy, pod, review

FAILING_RELOAD = """
import runpy
from proxy.sources.files import PolicyFiles

async def fail(self):
    raise RuntimeError("a fault in the reload")

PolicyFiles.run = fail
runpy.run_module("proxy", run_name="__main__")
"""

STOPPED_AT_THE_FIRST_IMPORT = """
import os, runpy, signal, sys

def stop(event, arguments):
    if event == "import" and arguments[0].startswith("proxy.cli"):
        os.kill(os.getpid(), signal.SIGTERM)

# For process 1, a signal with no handler is ignored.
signal.signal(signal.SIGTERM, signal.SIG_IGN)
sys.addaudithook(stop)
runpy.run_module("proxy", run_name="__main__")
"""


def test_sigterm_ends_a_process_that_is_still_importing():
    assert subprocess.run([sys.executable, "-c", STOPPED_AT_THE_FIRST_IMPORT, "serve", "--help"]).returncode == 143


def test_a_background_task_that_fails_ends_the_process():
    command = [sys.executable, "-c", FAILING_RELOAD, "serve", "--listen=127.0.0.1:0", "--metrics-listen=127.0.0.1:0"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert done.returncode == 1
    assert "a background task failed" in done.stderr and "RuntimeError at" in done.stderr


@pytest.fixture
def silent_cluster(tmp_path):
    """The flag for an API server that takes connections and never answers."""
    with socket.create_server(("127.0.0.1", 0)) as listening:
        config = {
            "current-context": "test",
            "clusters": [{"name": "test", "cluster": {"server": f"https://127.0.0.1:{listening.getsockname()[1]}"}}],
            "users": [{"name": "test", "user": {"token": "unused"}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        }
        (tmp_path / "kubeconfig").write_text(json.dumps(config))
        yield f"--kubeconfig={tmp_path / 'kubeconfig'}"


def test_before_the_clusters_policies_load_every_review_is_told_to_try_again(silent_cluster):
    with Proxy(silent_cluster, policies=[label_policy()], wait=False) as proxy:
        for path in ("/validate", "/validate/fail", "/validate/ignore", "/mutate/fail", "/policies"):
            reply = proxy.request("POST", path, review(pod(labels={"team": "a"})))
            assert (reply.status, reply.headers["Retry-After"]) == (503, "1")
        assert [proxy.get(path).status for path in ("/readyz", "/healthz")] == [503, 200]
        assert proxy.metric("cluster_stale") == 1
        assert proxy.stop() == 0


def test_a_shadow_holds_nothing_up_while_it_loads(silent_cluster):
    with Proxy(silent_cluster, "--shadow", wait=False) as proxy:
        assert proxy.allows(pod()) and not proxy.ready
