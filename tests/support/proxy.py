"""`admission-proxy serve` as a process on free ports."""

import http.client
import json
import os
import signal
import ssl
import subprocess
import sys
import tempfile
from functools import cache
from pathlib import Path
from typing import NamedTuple

from tests.support import reviews
from tests.support.pki import Authority
from tests.support.waiting import eventually

COMMAND = (sys.executable, "-m", "proxy")

PATIENT = ("--rule-timeout=1m", "--review-timeout=1m", "--read-timeout=1m")
"""For a test whose reviews compute or wait for long, and must not run out of time."""
_authority = cache(Authority)


class Response(NamedTuple):
    status: int
    text: str
    headers: http.client.HTTPMessage

    def json(self):
        return json.loads(self.text)


def write_documents(path, documents):
    """Replace a YAML file in one step."""
    draft = path.with_name(f".{path.name}")
    texts = [each if isinstance(each, str) else json.dumps(each) for each in documents]
    draft.write_text("\n---\n".join(texts) or "# Nothing.\n")
    draft.replace(path)


class Proxy:
    """Use it in a `with` block, which begins once the proxy is ready.

    `policies` are dicts or YAML texts for a file that `set_policies` rewrites. None gives no --policies flag.
    Unless `tls=False` or the flags hold --register or --tls-cert, it gets a certificate from a test CA.
    """

    def __init__(self, *flags, policies=None, env=None, tls=True, wait=True, ca_pem=None, prefix=(), cwd=None):
        self._temporary = tempfile.TemporaryDirectory(prefix="proxy-")
        self.folder = Path(self._temporary.name)
        self.policy_file = self.folder / "policies.yaml"
        self.ca_pem = ca_pem
        self.token = lambda: ""
        """Gives what `review` puts before a path."""
        self._cwd = cwd
        self._wait, self._env, self._prefix = wait, env or {}, prefix
        self._flags = [str(flag) for flag in flags]
        defaults = {"--listen": "127.0.0.1:0", "--metrics-listen": "127.0.0.1:0", "--shutdown-delay": "0s"}
        if policies is not None:
            write_documents(self.policy_file, policies)
            self._flags += ["--policies", str(self.policy_file)]
        given = {flag.partition("=")[0] for flag in self._flags}
        if tls and not given & {"--register", "--tls-cert"}:
            ca_file, defaults["--tls-cert"], defaults["--tls-key"] = _authority().write(self.folder)
            self.ca_pem = Path(ca_file).read_bytes()
        self._flags += [f"{flag}={value}" for flag, value in defaults.items() if flag not in given]

    def __enter__(self):
        with (self.folder / "log").open("ab") as log:
            self.process = subprocess.Popen(
                [*self._prefix, *COMMAND, "serve", *self._flags],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                cwd=self._cwd,
                env={**os.environ, **self._env},
            )
        try:
            self.started = self.wait_for_log("listening")
            self.port = int(self.started["address"].rpartition(":")[2])
            self.metrics_port = int(self.started["metrics_address"].rpartition(":")[2])
            self.url = f"https://127.0.0.1:{self.port}"
            if self.ca_pem is None and self.started.get("own_ca"):
                self.ca_pem = Path(self.started["own_ca"]).read_bytes()
            if self._wait:
                eventually(lambda: self._alive() and self.ready, timeout=60)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, kind=None, *_):
        self.kill()
        if kind is not None:
            print(self.log_text()[-6000:], file=sys.stderr)
        self._temporary.cleanup()

    def kill(self):
        self.process.kill()
        self.process.wait()

    def stop(self, signal_number=signal.SIGTERM):
        """Ask it to end, and return its exit status."""
        self.process.send_signal(signal_number)
        return self.process.wait(timeout=60)

    def tls_context(self):
        """Trusts `ca_pem`, or anything where the CA is not known, as with --register."""
        if self.ca_pem:
            return ssl.create_default_context(cadata=self.ca_pem.decode())
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        return context

    def connect(self, context=None):
        return http.client.HTTPSConnection("127.0.0.1", self.port, context=context or self.tls_context(), timeout=60)

    def request(self, method, path, body=None, *, headers=None, context=None):
        """One HTTPS call. A body that is not bytes is sent as JSON."""
        if body is not None and not isinstance(body, bytes):
            body = json.dumps(body).encode()
        return _call(self.connect(context), method, path, body, {"Content-Type": "application/json", **(headers or {})})

    def review(self, resource, path="/validate", **options):
        """The `response` for a review, or for an object with the options of `reviews.review`."""
        sent = resource if resource.get("kind") == "AdmissionReview" else reviews.review(resource, **options)
        reply = self.request("POST", self.token() + path, sent)
        assert reply.status == 200, reply.text
        response = reply.json()["response"]
        assert response["uid"] == sent["request"]["uid"]
        return response

    def allows(self, resource, path="/validate", **options):
        return self.review(resource, path, **options)["allowed"]

    def get(self, path):
        """A page of the metrics port."""
        return _call(http.client.HTTPConnection("127.0.0.1", self.metrics_port, timeout=60), "GET", path)

    @property
    def ready(self):
        return self.get("/readyz").status == 200

    def metric(self, name, **labels):
        """The sum of the series with these labels, or None. The name lacks the prefix: `reviews_total`."""
        from prometheus_client.parser import text_string_to_metric_families

        found = [
            sample.value
            for family in text_string_to_metric_families(self.get("/metrics").text)
            for sample in family.samples
            if sample.name in (name, f"admission_proxy_{name}") and labels.items() <= sample.labels.items()
        ]
        return sum(found) if found else None

    def set_policies(self, policies):
        """Rewrite the policy file, and wait until the proxy has taken it."""
        before = len(self.logs("policy files reloaded"))
        write_documents(self.policy_file, policies)
        eventually(lambda: len(self.logs("policy files reloaded")) > before)

    def log_text(self):
        return (self.folder / "log").read_text()

    def logs(self, event="", **fields):
        """The log lines so far whose event begins with this text and which have these fields."""
        lines = (json.loads(line) for line in self.log_text().split("\n")[:-1] if line.startswith("{"))
        return [line for line in lines if line["event"].startswith(event) and fields.items() <= line.items()]

    def wait_for_log(self, event="", **fields):
        return eventually(lambda: self.logs(event, **fields) or not self._alive(), timeout=60)[-1]

    def _alive(self):
        if self.process.poll() is not None:
            raise RuntimeError(f"the proxy ended with status {self.process.returncode}:\n{self.log_text()[-3000:]}")
        return True


def _call(connection, method, path, body=None, headers=None):
    try:
        connection.request(method, path, body, headers or {})
        response = connection.getresponse()
        return Response(response.status, response.read().decode(), response.headers)
    finally:
        connection.close()
