"""The API server's address and our credentials, kept current."""

import asyncio
import base64
import os
import ssl
from collections.abc import Sequence
from pathlib import Path
from time import monotonic, time
from typing import Final, NamedTuple

from proxy.kube.environment_proxy import proxy_from_environment
from proxy.kube.errors import ConfigError
from proxy.kube.exec_plugin import run_exec_plugin
from proxy.kube.issued import Issued
from proxy.kube.kubeconfig import KubeContext, pem_of, read_context
from proxy.kube.tls import TlsMaterial, client_context
from proxy.values.json import Json

SERVICE_ACCOUNT: Final = Path("/var/run/secrets/kubernetes.io/serviceaccount")

_LIFETIME: Final = 60.0
_MIN_LIFETIME: Final = 1.0


def in_cluster() -> bool:
    """Whether this is a Pod with a ServiceAccount token."""
    return bool(os.environ.get("KUBERNETES_SERVICE_HOST")) and (SERVICE_ACCOUNT / "token").is_file()


class CallIdentity(NamedTuple):
    """All that says who we are in a call, and whom we trust."""

    headers: list[tuple[str, str]]
    tls: ssl.SSLContext


class Credentials:
    """With no files, those of the Pod's ServiceAccount. Call `read` first."""

    _identity: CallIdentity

    def __init__(self, files: Sequence[Path], context: str | None) -> None:
        self.server = ""
        self.server_name: str | None = None
        self.proxy: str | None = None
        self.namespace = ""
        self._files = files
        self._context = context
        self._material: TlsMaterial | None = None
        self._issued = Issued()
        self._issued_to: Json = None
        self._read_at = 0.0
        self._rejected = False
        self._failure = ""
        """Why the last attempt to read them again failed."""
        self._renewal: asyncio.Task[None] | None = None

    async def read(self) -> None:
        """Raises ConfigError."""
        try:
            await self._adopt(read_context(self._files, self._context) if self._files else _service_account())
        except Exception as error:  # A malformed file can lead to any.
            source = os.pathsep.join(map(str, self._files)) or "the ServiceAccount"
            raise ConfigError(f"cannot read {source}: {_cause(error, source)}") from None
        finally:
            self._read_at = monotonic()
        self._rejected = False

    async def _adopt(self, context: KubeContext) -> None:
        cluster, user = context.cluster, context.user
        server = cluster["server"].rstrip("/")
        if self.server not in ("", server):
            raise ConfigError("it now names another server, whose credentials must not go to the first")
        # A Pod goes direct: a proxy that was injected for its other calls seldom reaches the cluster's own network.
        proxy = cluster.get("proxy-url") or (proxy_from_environment(server) if self._files else None)
        issued = await self._issue(context)
        material = TlsMaterial(
            pem_of(cluster, "certificate-authority"),
            not cluster.get("insecure-skip-tls-verify"),
            issued.certificate or pem_of(user, "client-certificate"),
            issued.key or pem_of(user, "client-key"),
        )
        # Connections are pooled by context, so a new one also ends the use of an old certificate.
        tls = self._identity.tls if material == self._material else client_context(material)
        self._identity = CallIdentity([*_authorization(user, issued), *context.impersonation], tls)
        self._material, self.proxy, self.server_name = material, proxy, cluster.get("tls-server-name")
        # The context is pinned, so that `kubectl config use-context` does not change who a running process is.
        self._context, self.server, self.namespace = context.name, server, context.namespace

    async def _issue(self, context: KubeContext) -> Issued:
        """A plugin may prompt, so it is asked again only when what it gave has expired or was refused."""
        user = context.user
        if user != self._issued_to or self._rejected or self._has_expired():
            if "exec" in user:
                self._issued = await run_exec_plugin(user["exec"], context.cluster)
            elif "auth-provider" in user:
                from proxy.kube.auth_providers import ask_auth_provider  # Few need its HTTP client.

                self._issued = await ask_auth_provider(context)
            else:
                self._issued = Issued()
            self._issued_to = user
        return self._issued

    def rejected(self, identity: CallIdentity) -> None:
        """The token may have been replaced, so it is read again before its time."""
        self._rejected = self._rejected or identity is self._identity

    async def identity(self) -> CallIdentity:
        """Raises ConfigError once a plugin's credentials have expired and it gives no others."""
        if self._renewal is None and self._is_due():
            self._renewal = asyncio.create_task(self._renew())
        if self._renewal is not None:
            # A caller that gives up must not end a prompt that the user is answering.
            await asyncio.shield(self._renewal)
        if self._failure and self._has_expired():
            raise ConfigError(self._failure)
        return self._identity

    async def close(self) -> None:
        if self._renewal is not None:
            self._renewal.cancel()
            await asyncio.wait([self._renewal])

    async def _renew(self) -> None:
        try:
            await self.read()
            self._failure = ""
        except ConfigError as error:  # As for a file that is caught in the middle of its rotation.
            self._failure = str(error)
        finally:
            self._renewal = None

    def _has_expired(self) -> bool:
        return time() >= self._issued.expires

    def _is_due(self) -> bool:
        is_urgent = self._rejected or self._failure or self._has_expired()
        return monotonic() - self._read_at > (_MIN_LIFETIME if is_urgent else _LIFETIME)


def _service_account() -> KubeContext:
    host, port = os.environ.get("KUBERNETES_SERVICE_HOST"), os.environ.get("KUBERNETES_SERVICE_PORT")
    if not (host and port):
        raise ConfigError("this is not a Pod, so give --kubeconfig")
    cluster = {
        "server": f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}",
        "certificate-authority": str(SERVICE_ACCOUNT / "ca.crt"),
    }
    return KubeContext("", cluster, {"tokenFile": str(SERVICE_ACCOUNT / "token")}, [], SERVICE_ACCOUNT, "")


def _authorization(user: dict[str, Json], issued: Issued) -> list[tuple[str, str]]:
    if "username" in user:
        pair = f"{user['username']}:{user.get('password', '')}"
        return [("Authorization", f"Basic {base64.b64encode(pair.encode()).decode()}")]
    if "tokenFile" in user:
        token = Path(user["tokenFile"]).read_text("utf-8-sig").strip()
        if not token:
            raise ConfigError(f"{user['tokenFile']} is empty")
    else:
        token = user.get("token", issued.token).strip()
    if not token.isprintable():
        raise ConfigError("the token is not one line of text")
    return [("Authorization", f"Bearer {token}")] if token else []


def _cause(error: Exception, source: str) -> str:
    """The text of other errors may quote the file, tokens included."""
    if isinstance(error, OSError):
        cause = error.strerror or type(error).__name__
        return cause if error.filename in (None, source) else f"{error.filename}: {cause}"
    return str(error) if isinstance(error, ConfigError) else f"it is not a valid kubeconfig ({type(error).__name__})"
