"""Starting, reloading and stopping `serve`."""

import json
import os
import signal
import socket
import ssl
import subprocess

import pytest

from tests.support.pki import Authority
from tests.support.proxy import COMMAND, Proxy, write_documents
from tests.support.reviews import label_policy, message_of, pod, review
from tests.support.waiting import eventually


def refusal(*flags):
    done = subprocess.run(
        [*COMMAND, "serve", "--listen=127.0.0.1:0", *map(str, flags)], capture_output=True, text=True, timeout=60
    )
    assert done.returncode == 1
    assert "Traceback" not in done.stderr
    return done.stderr


def mount(folder, version, files):
    """Update a folder as the kubelet updates a ConfigMap or Secret volume."""
    (folder / version).mkdir(parents=True)
    for name, content in files.items():
        (folder / version / name).write_bytes(content)
    (folder / "..data_tmp").symlink_to(version)
    (folder / "..data_tmp").replace(folder / "..data")
    for name in files:
        if not (folder / name).is_symlink():
            (folder / name).symlink_to(f"..data/{name}")


def trusting(authority):
    return ssl.create_default_context(cadata=authority.pem.decode())


def answers(proxy, context):
    try:
        return proxy.request("GET", "/healthz", context=context).status == 200
    except OSError:
        return False


def test_with_no_settings_the_printed_curl_line_gets_a_denial():
    with Proxy("--example", tls=False) as proxy:
        line = eventually(lambda: [line for line in proxy.log_text().splitlines() if line.startswith("curl ")])[0]
        response = json.loads(subprocess.run(line, shell=True, capture_output=True, check=True).stdout)["response"]
        assert not response["allowed"]
        assert "no-privileged-containers" in message_of(response)
        assert proxy.stop(signal.SIGINT) == 0


def test_its_own_certificate_is_kept_in_cert_dir_with_a_private_key(tmp_path):
    folder = tmp_path / "tls"
    with Proxy("--cert-dir", folder, tls=False, policies=[]) as first:
        assert (folder / "tls.key").stat().st_mode & 0o077 == 0
    with Proxy("--cert-dir", folder, tls=False, policies=[], ca_pem=first.ca_pem) as second:
        assert second.allows(pod())
        assert second.metric("serving_certificate_remaining_seconds") == pytest.approx(3650 * 86400, abs=600)
        assert second.logs("the policy files hold no policy")


def test_what_cannot_work_is_refused_at_start(tmp_path):
    _, cert, key = Authority().write(tmp_path)
    tls = ("--tls-cert", cert, "--tls-key", key)
    (tmp_path / "other.key").write_bytes(Authority().issue()[1])
    write_documents(tmp_path / "typo.yaml", [label_policy(spec={"failurPolicy": "Fail"})])
    assert "tls-cert and tls-key go together" in refusal("--tls-cert", cert)
    assert "do not match" in refusal("--tls-cert", cert, "--tls-key", tmp_path / "other.key")
    assert 'did you mean "failurePolicy"' in refusal(*tls, "--policies", tmp_path / "typo.yaml")
    (tmp_path / "deep.yaml").write_text("a: [[[[[[1]]]]]]")
    assert "max-depth" in refusal(*tls, "--max-depth=5", "--policies", tmp_path / "deep.yaml")
    assert "register needs a cluster" in refusal("--register")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "cannot listen on" in refusal(*tls, f"--listen=127.0.0.1:{taken.getsockname()[1]}")


def test_mounted_policies_and_certificates_follow_the_symlink_and_survive_bad_versions(tmp_path):
    old, new = Authority("old"), Authority("new")

    def version(name, policy_text, cert, key):
        mount(tmp_path, name, {"policy.yaml": policy_text.encode(), "tls.crt": cert, "tls.key": key})

    version("..1", json.dumps(label_policy("team")), *old.issue())
    flags = ("--policies", tmp_path, "--tls-cert", tmp_path / "tls.crt", "--tls-key", tmp_path / "tls.key")
    with Proxy(*flags, ca_pem=old.pem) as proxy:
        version("..2", "kind: [", new.issue()[0], new.issue()[1])
        assert "policy.yaml" in proxy.wait_for_log("policy file not reloaded")["cause"]
        proxy.wait_for_log("certificate not reloaded")
        assert "label team" in message_of(proxy.review(pod()))
        assert proxy.metric("policy_file_problems") == proxy.metric("certificate_reload_failing") == 1

        version("..3", json.dumps(label_policy("owner")), *new.issue())
        eventually(lambda: answers(proxy, trusting(new)))
        assert not answers(proxy, trusting(old))
        proxy.ca_pem = new.pem
        eventually(lambda: "label owner" in message_of(proxy.review(pod())))
        eventually(lambda: proxy.metric("policy_file_problems") == proxy.metric("certificate_reload_failing") == 0)


@pytest.mark.parametrize("version", [ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3])
def test_client_ca_admits_its_clients_alone_and_can_be_replaced(tmp_path, version):
    old, new = Authority("old"), Authority("new")
    (tmp_path / "clients.crt").write_bytes(old.pem)
    with Proxy("--client-ca", tmp_path / "clients.crt", policies=[]) as proxy:

        def client_of(authority):
            context = proxy.tls_context()
            context.maximum_version = version
            if authority:
                context.load_cert_chain(*authority.write(tmp_path)[1:])
            return context

        assert [answers(proxy, client_of(each)) for each in (old, new, None)] == [True, False, False]
        (tmp_path / "clients.crt").write_bytes(new.pem)
        eventually(lambda: answers(proxy, client_of(new)))
        assert [answers(proxy, client_of(each)) for each in (old, None)] == [False, False]


def test_a_handshake_has_a_deadline():
    with Proxy("--read-timeout=1s", policies=[]) as proxy:
        address = ("127.0.0.1", proxy.port)
        with socket.create_connection(address, timeout=30) as silent, socket.create_connection(address) as plain:
            plain.sendall(b"GET / HTTP/1.1\r\n\r\n")
            assert silent.recv(1) == b""
        eventually(lambda: proxy.metric("connections", listener="webhook") == 0)
        assert not proxy.logs(level="error")


def test_a_log_that_nobody_reads_stops_no_review(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    unread = os.open(tmp_path / "pipe", os.O_RDWR)
    # The first line is passed on, since it has the port. The rest stay in the pipe.
    redirect = ("sh", "-c", 'head -n 1 "$0" & exec "$@" 2>"$0"', str(tmp_path / "pipe"))
    with Proxy(policies=[label_policy(f"label-{number}") for number in range(200)], prefix=redirect) as proxy:
        for _ in range(150):
            assert not proxy.allows(pod())
        assert proxy.metric("log_lines_dropped_total") > 0
        assert proxy.stop() == 0
    os.close(unread)


def test_sigterm_turns_unready_and_keeps_answering_until_a_second_signal():
    with Proxy("--shutdown-delay=10m", policies=[label_policy()]) as proxy:
        proxy.process.terminate()
        eventually(lambda: "shutting down" in proxy.get("/readyz").text)
        assert [proxy.get(path).status for path in ("/readyz", "/healthz")] == [503, 200]
        reply = proxy.request("POST", "/validate", review(pod()))
        assert (reply.json()["response"]["allowed"], reply.headers["Connection"]) == (False, "close")
        assert proxy.stop() == 0


def test_a_review_under_way_is_answered_before_the_exit():
    body = json.dumps(review(pod())).encode()
    with Proxy(policies=[label_policy()]) as proxy:
        connection = proxy.connect()
        connection.request("POST", "/validate", body[:10], {"Content-Length": str(len(body))})
        assert proxy.allows(pod(labels={"team": "a"}))
        proxy.process.terminate()
        eventually(lambda: not answers(proxy, None))
        connection.send(body[10:])
        assert not json.load(connection.getresponse())["response"]["allowed"]
        assert proxy.process.wait(timeout=60) == 0
