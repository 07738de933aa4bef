"""The API server's address and our credentials, read by kubernetes-asyncio and kept current."""

import asyncio
import os
from pathlib import Path
from time import monotonic
from typing import TYPE_CHECKING, Final

from proxy.kube.errors import ConfigError
from proxy.kube.exec_plugin import run_exec_plugin
from proxy.kube.kubeconfig import read_context

if TYPE_CHECKING:
    from kubernetes_asyncio.client import Configuration

SERVICE_ACCOUNT: Final = Path("/var/run/secrets/kubernetes.io/serviceaccount")

_LIFETIME: Final = 60.0
_MIN_LIFETIME: Final = 1.0


def in_cluster() -> bool:
    """Whether this is a Pod with a ServiceAccount token."""
    return bool(os.environ.get("KUBERNETES_SERVICE_HOST")) and (SERVICE_ACCOUNT / "token").is_file()


class Credentials:
    configuration: "Configuration"

    def __init__(self, kubeconfig: Path | None, context: str | None) -> None:
        self._kubeconfig = kubeconfig
        self._context = context
        self._server = ""
        self._impersonation: list[tuple[str, str]] = []
        self._read_at = 0.0
        self._rejected = False
        self._reading = asyncio.Lock()

    async def read(self) -> None:
        # It takes 0.5 s and 40 MB, which a process without a cluster must not pay.
        from kubernetes_asyncio.client import Configuration
        from kubernetes_asyncio.config.incluster_config import load_incluster_config

        self._read_at, self._rejected = monotonic(), False
        configuration = Configuration()
        try:
            if self._kubeconfig is None:
                files = {"token_filename": SERVICE_ACCOUNT / "token", "cert_filename": SERVICE_ACCOUNT / "ca.crt"}
                load_incluster_config(configuration, False, **{key: str(path) for key, path in files.items()})
            else:
                await self._load_kubeconfig(self._kubeconfig, configuration)
        except Exception as error:  # The loaders raise whatever a malformed file leads to.
            raise ConfigError(f"cannot read {self._kubeconfig or 'the ServiceAccount'}: {_cause(error)}") from None
        self.configuration = configuration

    async def _load_kubeconfig(self, path: Path, configuration: "Configuration") -> None:
        from kubernetes_asyncio.config.kube_config import load_kube_config_from_dict

        context = read_context(path, self._context)
        cluster, user = context.cluster, context.user
        if self._server not in ("", cluster["server"]):
            raise ConfigError("it now names another server, whose credentials must not go to the first")
        if "exec" in user:
            user = await run_exec_plugin(user["exec"], cluster)
        config = {
            "contexts": [{"name": "chosen", "context": {"cluster": "chosen", "user": "chosen"}}],
            "clusters": [{"name": "chosen", "cluster": cluster}],
            "users": [{"name": "chosen", "user": user}],
        }
        await load_kube_config_from_dict(config, "chosen", configuration)
        # The context is pinned, so that `kubectl config use-context` does not change who a running process is.
        self._context, self._server, self._impersonation = context.name, cluster["server"], context.impersonation

    def rejected(self) -> None:
        """The token may have been replaced, so it is read again before its time."""
        self._rejected = True

    async def headers(self) -> list[tuple[str, str]]:
        """The headers that say who we are."""
        if self._due():
            async with self._reading:
                if self._due():
                    try:
                        await self.read()
                    except ConfigError:
                        self._rejected = True  # A file caught in the middle of its rotation.
        token: str | None = self.configuration.api_key.get("BearerToken")
        return [("Authorization", token.strip()), *self._impersonation] if token else self._impersonation

    def _due(self) -> bool:
        return monotonic() - self._read_at > (_MIN_LIFETIME if self._rejected else _LIFETIME)


def _cause(error: Exception) -> str:
    """A YAML error and some of the loader's quote the file, tokens included."""
    if isinstance(error, OSError):
        return error.strerror or type(error).__name__
    if isinstance(error, ConfigError):
        return str(error)
    if type(error).__name__ == "ConfigException":
        return str(error).partition(" in {")[0]
    return f"it is not a valid kubeconfig ({type(error).__name__})"
