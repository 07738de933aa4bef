"""A real Kubernetes control plane on loopback: etcd, kube-apiserver and, if asked, the controller manager."""

import base64
import http.client
import json
import secrets
import ssl
import subprocess
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from tests.support.pki import Authority, key_pem, new_key
from tests.support.ports import free_port
from tests.support.waiting import eventually
from tests.tools.programs import tool

USERS = {"admin": "system:masters", "alice": "developers"}


class Reply(NamedTuple):
    status: int
    body: Any
    warnings: list[str]

    @property
    def ok(self):
        return self.status < 300

    @property
    def message(self):
        """Why the request was refused, or the empty string."""
        return "" if self.ok else self.body["message"] if isinstance(self.body, dict) else self.body


class Cluster:
    """Keeps its files in `folder`. The kubeconfig has the contexts `admin` and `alice`, who has no rights."""

    def __init__(self, folder, *, controllers=False, apiserver_flags=(), fsync=False):
        self.folder = Path(folder).resolve()
        self.folder.mkdir(parents=True, exist_ok=True)
        self.port = free_port()
        self.server = f"https://127.0.0.1:{self.port}"
        self.tokens = {user: secrets.token_hex(16) for user in USERS}
        self.authority = Authority()
        self.ca_file, self._certificate, self._key = self.authority.write(self.folder)
        self._signing_key = self._write("accounts.key", key_pem(new_key()).decode())
        self.kubeconfig = self._write_kubeconfig("kubeconfig", self.tokens)
        self._tls = ssl.create_default_context(cafile=self.ca_file)
        self.etcd = f"http://127.0.0.1:{free_port()}"
        self._controllers = controllers
        self._apiserver_flags = apiserver_flags
        self._fsync = fsync
        self._processes = {}
        self._resources = {}

    def __enter__(self):
        try:
            self._start_etcd()
            self.start_apiserver()
            if self._controllers:
                self.start_controllers()
            eventually(lambda: self.request("GET", "/api/v1/namespaces/default").ok)
            self.add_default_account("default")
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        for name in reversed(list(self._processes)):
            self._kill(name)

    def _start_etcd(self):
        peer = f"http://127.0.0.1:{free_port()}"
        self._spawn(
            "etcd",
            f"--data-dir={self.folder / 'etcd'}",
            "--logger=zap",
            # A busy disk would hold up a test's writes, at times for seconds. Timed writes pay, as in a real cluster.
            f"--unsafe-no-fsync={not self._fsync}",
            # This etcd cannot report progress on demand. Without periodic reports some watches end in a 504.
            "--experimental-watch-progress-notify-interval=1s",
            f"--listen-client-urls={self.etcd}",
            f"--advertise-client-urls={self.etcd}",
            f"--listen-peer-urls={peer}",
            f"--initial-advertise-peer-urls={peer}",
            f"--initial-cluster=default={peer}",
        )

    def start_apiserver(self):
        users = "".join(f"{self.tokens[user]},{user},{user},{group}\n" for user, group in USERS.items())
        self._spawn(
            "kube-apiserver",
            f"--etcd-servers={self.etcd}",
            "--bind-address=127.0.0.1",
            f"--secure-port={self.port}",
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",
            # Loopback too, so that a webhook behind a ClusterIP Service is never dialled off the host.
            "--service-cluster-ip-range=127.0.0.0/24",
            f"--tls-cert-file={self._certificate}",
            f"--tls-private-key-file={self._key}",
            f"--client-ca-file={self.ca_file}",
            "--authorization-mode=RBAC",
            f"--token-auth-file={self._write('tokens.csv', users)}",
            f"--service-account-issuer={self.server}",
            f"--service-account-key-file={self._signing_key}",
            f"--service-account-signing-key-file={self._signing_key}",
            "--allow-privileged",
            *self._apiserver_flags,
        )
        eventually(self._is_ready, timeout=120)

    def stop_apiserver(self):
        self._kill("kube-apiserver")

    def restart_apiserver(self):
        """The data stays. A watch that resumes from before the last write gets a 410."""
        self.stop_apiserver()
        self.start_apiserver()

    def start_controllers(self, *flags):
        """Deployments then make Pods, which stay Pending, owners are collected and ClusterRoles aggregate."""
        self._spawn(
            "kube-controller-manager",
            f"--kubeconfig={self.kubeconfig}",
            "--secure-port=0",
            "--leader-elect=false",
            "--use-service-account-credentials",
            f"--service-account-private-key-file={self._signing_key}",
            f"--root-ca-file={self.ca_file}",
            f"--flex-volume-plugin-dir={self.folder / 'flex'}",
            *flags,
        )
        account = "/api/v1/namespaces/kube-public/serviceaccounts/default"
        eventually(lambda: self.request("GET", account).ok, timeout=120)

    def request(self, method, path, body=None, *, user="admin", content_type=None):
        """One call, whatever its status. `user` is admin, alice or a token. A PATCH is a merge patch by default."""
        headers = {
            "Authorization": f"Bearer {self.tokens.get(user, user)}",
            "Content-Type": content_type or f"application/{'merge-patch+' if method == 'PATCH' else ''}json",
        }
        connection = http.client.HTTPSConnection("127.0.0.1", self.port, context=self._tls, timeout=60)
        try:
            connection.request(method, path, None if body is None else json.dumps(body), headers)
            response = connection.getresponse()
            text = response.read().decode()
        finally:
            connection.close()
        is_json = response.headers.get_content_type() == "application/json"
        warnings = [json.loads(line.removeprefix("299 - ")) for line in response.headers.get_all("Warning", [])]
        return Reply(response.status, json.loads(text) if is_json else text, warnings)

    def get(self, path):
        """The object at a path, or None."""
        reply = self.request("GET", path)
        assert reply.ok or reply.status == 404, reply.message
        return reply.body if reply.ok else None

    def create(self, document, *, dry_run=False, user="admin"):
        """The Reply, so that a test can look at a refusal."""
        return self.request("POST", self.collection_of(document) + "?dryRun=All" * dry_run, document, user=user)

    def apply(self, document):
        """Server-side apply, which must succeed. Returns the stored object; for a CRD, once it is served."""
        path = f"{self.path_of(document)}?fieldManager=tests&force=true"
        reply = self.request("PATCH", path, document, content_type="application/apply-patch+yaml")
        assert reply.ok, reply.message
        if document["kind"] == "CustomResourceDefinition":
            spec = document["spec"]
            version = next(version["name"] for version in spec["versions"] if version["served"])
            served = f"/apis/{spec['group']}/{version}/{spec['names']['plural']}"
            eventually(lambda: self.request("GET", served).ok)
        return reply.body

    def delete(self, document):
        reply = self.request("DELETE", self.path_of(document))
        assert reply.ok or reply.status == 404, reply.message

    def path_of(self, document):
        return f"{self.collection_of(document)}/{document['metadata']['name']}"

    def collection_of(self, document):
        version, kind = document["apiVersion"], document["kind"]
        root = f"/apis/{version}" if "/" in version else f"/api/{version}"

        def discover():
            listed = (self.get(root) or {}).get("resources", [])
            return next((entry for entry in listed if entry["kind"] == kind and "/" not in entry["name"]), None)

        if (version, kind) not in self._resources:
            self._resources[version, kind] = eventually(discover)
        resource = self._resources[version, kind]
        if resource["namespaced"]:
            root += f"/namespaces/{document.get('metadata', {}).get('namespace', 'default')}"
        return f"{root}/{resource['name']}"

    def kubectl(self, *arguments, input=None, check=True):
        """The CompletedProcess, with text output."""
        command = [tool("kubectl"), f"--kubeconfig={self.kubeconfig}", f"--cache-dir={self.folder / 'cache'}"]
        done = subprocess.run([*command, *map(str, arguments)], input=input, capture_output=True, text=True)
        assert done.returncode == 0 or not check, done.stderr
        return done

    def new_namespace(self, labels=None):
        """The name of a new namespace that accepts Pods."""
        name = f"test-{secrets.token_hex(4)}"
        self.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": labels or {}}})
        self.add_default_account(name)
        return name

    def add_default_account(self, namespace):
        """Pods are refused without it, and only the controller manager would make it."""
        reply = self.request(
            "POST", f"/api/v1/namespaces/{namespace}/serviceaccounts", {"metadata": {"name": "default"}}
        )
        assert reply.ok or reply.status == 409, reply.message

    def kubeconfig_for(self, namespace, account):
        """A kubeconfig with a token of that ServiceAccount, and with its namespace."""
        reply = self.request("POST", f"/api/v1/namespaces/{namespace}/serviceaccounts/{account}/token", {"spec": {}})
        assert reply.ok, reply.message
        tokens = {account: reply.body["status"]["token"]}
        return self._write_kubeconfig(f"kubeconfig-{namespace}-{account}", tokens, namespace)

    @contextmanager
    def webhook(self, namespace, url, ca_pem, *, mutating=False, rules=None, **fields):
        """Sends one namespace's requests to `url`, from the start of the block to its end. `fields` override."""
        everything = {"apiGroups": ["*"], "apiVersions": ["*"], "resources": ["*/*"], "operations": ["*"]}
        hook = {
            "name": "hook.tests.example",
            "clientConfig": {"url": url, "caBundle": base64.b64encode(ca_pem).decode()},
            "rules": rules or [{**everything, "scope": "Namespaced"}],
            "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": namespace}},
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
            **fields,
        }
        # A configuration takes effect a moment after it is stored. A second hook in it, which can only fail (no
        # Service has this name), shows when.
        marker = f"probe-{secrets.token_hex(4)}"
        probe_hook = {
            "name": "probe.tests.example",
            "clientConfig": {"service": {"namespace": "default", "name": marker}},
            "rules": [{**everything, "apiGroups": [""], "resources": ["podtemplates"]}],
            "objectSelector": {"matchLabels": {"probe": marker}},
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
        }
        probe = {
            "apiVersion": "v1",
            "kind": "PodTemplate",
            "metadata": {"name": marker, "namespace": "kube-public", "labels": {"probe": marker}},
            "template": {"spec": {"containers": [{"name": "probe", "image": "probe"}]}},
        }
        configuration = {
            "apiVersion": "admissionregistration.k8s.io/v1",
            "kind": f"{'Mutating' if mutating else 'Validating'}WebhookConfiguration",
            "metadata": {"name": marker},
            "webhooks": [hook, probe_hook],
        }
        self.apply(configuration)
        try:
            eventually(lambda: probe_hook["name"] in self.create(probe, dry_run=True).message)
            yield
        finally:
            self.delete(configuration)
            eventually(lambda: self.create(probe, dry_run=True).ok)

    def _is_ready(self):
        for name, process in self._processes.items():
            if process.poll() is not None:
                raise RuntimeError(f"{name} ended:\n{(self.folder / f'{name}.log').read_text()[-3000:]}")
        try:
            return self.request("GET", "/readyz").ok
        except OSError:
            return False

    def _spawn(self, name, *flags):
        with (self.folder / f"{name}.log").open("ab") as log:
            self._processes[name] = subprocess.Popen(
                [tool(name), *flags], stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )

    def _kill(self, name):
        process = self._processes.pop(name)
        process.kill()  # A polite stop takes seconds, and etcd has already written what it acknowledged.
        process.wait()

    def _write(self, name, text):
        path = self.folder / name
        path.touch(mode=0o600)
        path.write_text(text)
        return path

    def _write_kubeconfig(self, name, tokens, namespace="default"):
        server = {"server": self.server, "certificate-authority": str(self.ca_file)}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": next(iter(tokens)),
            "clusters": [{"name": "test", "cluster": server}],
            "users": [{"name": user, "user": {"token": token}} for user, token in tokens.items()],
            "contexts": [
                {"name": user, "context": {"cluster": "test", "user": user, "namespace": namespace}} for user in tokens
            ],
        }
        return self._write(name, json.dumps(config))
