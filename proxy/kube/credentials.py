"""The API server's address and our credentials, read by kubernetes-asyncio and kept current."""

import asyncio
import os
from pathlib import Path
from time import monotonic
from typing import TYPE_CHECKING, Final

from proxy.kube.errors import ConfigError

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
        self._read_at = 0.0
        self._rejected = False
        self._reading = asyncio.Lock()

    async def read(self) -> None:
        # It takes 0.5 s and 40 MB, which a process without a cluster must not pay.
        from kubernetes_asyncio.client import Configuration
        from kubernetes_asyncio.config.incluster_config import load_incluster_config
        from kubernetes_asyncio.config.kube_config import load_kube_config

        self._read_at, self._rejected = monotonic(), False
        configuration = Configuration()
        try:
            if self._kubeconfig is None:
                files = {"token_filename": SERVICE_ACCOUNT / "token", "cert_filename": SERVICE_ACCOUNT / "ca.crt"}
                load_incluster_config(configuration, False, **{key: str(path) for key, path in files.items()})
            else:
                self._kubeconfig.stat()
                await load_kube_config(str(self._kubeconfig), self._context, configuration, persist_config=False)
        except Exception as error:  # The loaders raise whatever a malformed file leads to.
            raise ConfigError(f"cannot read {self._kubeconfig or 'the ServiceAccount'}: {_cause(error)}") from None
        self.configuration = configuration

    def rejected(self) -> None:
        """The token may have been replaced, so it is read again before its time."""
        self._rejected = True

    async def authorization(self) -> str | None:
        if self._due():
            async with self._reading:
                if self._due():
                    try:
                        await self.read()
                    except ConfigError:
                        self._rejected = True  # A file caught in the middle of its rotation.
        token: str | None = self.configuration.api_key.get("BearerToken")
        return token.strip() if token else None

    def _due(self) -> bool:
        return monotonic() - self._read_at > (_MIN_LIFETIME if self._rejected else _LIFETIME)


def _cause(error: Exception) -> str:
    """A YAML error and some of the loader's quote the file, tokens included."""
    if isinstance(error, OSError):
        return error.strerror or type(error).__name__
    if type(error).__name__ == "ConfigException":
        return str(error).partition(" in {")[0]
    return f"it is not a valid kubeconfig ({type(error).__name__})"
