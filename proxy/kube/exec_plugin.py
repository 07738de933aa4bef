"""A kubeconfig's credential plugin."""

import asyncio
import base64
import os
import sys
from collections.abc import Mapping, Sequence

import orjson

from proxy.kube.errors import ConfigError
from proxy.kube.issued import Issued, parse_expiry
from proxy.kube.kubeconfig import pem_of
from proxy.kube.tls import Pem
from proxy.values.json import Json, dig, text_at


async def run_exec_plugin(plugin: dict[str, Json], cluster: dict[str, Json]) -> Issued:
    """Raises ConfigError."""
    mode = plugin.get("interactiveMode")
    interactive = mode != "Never" and sys.stdin is not None and sys.stdin.isatty()
    if mode == "Always" and not interactive:
        raise ConfigError('the exec plugin has "interactiveMode: Always", but standard input is not a terminal')
    spec: dict[str, Json] = {"interactive": interactive}
    if plugin.get("provideClusterInfo"):
        spec["cluster"] = _cluster_info(cluster)
    asked = {"apiVersion": plugin["apiVersion"], "kind": "ExecCredential", "spec": spec}
    variables = {each["name"]: each.get("value", "") for each in plugin.get("env", ())}
    variables["KUBERNETES_EXEC_INFO"] = orjson.dumps(asked).decode()
    command = [plugin["command"], *plugin.get("args", ())]
    answer = await ask_program(command, variables, interactive=interactive, hint=plugin.get("installHint", ""))
    if text_at(answer, "apiVersion") != plugin["apiVersion"]:
        raise ConfigError(f"the exec plugin did not print an ExecCredential of {plugin['apiVersion']}")
    expires = parse_expiry(dig(answer, "status", "expirationTimestamp"), "the exec plugin's expirationTimestamp")
    token = text_at(answer, "status", "token")
    certificate, key = (text_at(answer, "status", field) for field in ("clientCertificateData", "clientKeyData"))
    if certificate and key:
        return Issued(token, Pem(certificate.encode()), Pem(key.encode()), expires)
    if not token:
        raise ConfigError("the exec plugin gave neither a token nor a certificate with its key")
    return Issued(token, expires=expires)


async def ask_program(
    command: Sequence[str], variables: Mapping[str, str], *, interactive: bool = False, hint: str = ""
) -> Json:
    """The JSON that it prints, or None. Its standard error is ours, since it may tell the user where to log in."""
    try:
        process = await asyncio.create_subprocess_exec(
            *command,
            env={**os.environ, **variables},
            stdin=None if interactive else asyncio.subprocess.DEVNULL,
            stdout=asyncio.subprocess.PIPE,
        )
    except OSError as error:
        raise ConfigError(f"the exec plugin {command[0]} cannot be run: {error.strerror}\n{hint}".strip()) from None
    try:
        output, _ = await process.communicate()
    finally:
        if process.returncode is None:
            process.kill()
    if process.returncode:
        raise ConfigError(f"the exec plugin {command[0]} ended with status {process.returncode}")
    try:
        return orjson.loads(output)
    except orjson.JSONDecodeError:
        return None


def _cluster_info(cluster: dict[str, Json]) -> dict[str, Json]:
    info = {field: value for field, value in cluster.items() if field not in ("certificate-authority", "extensions")}
    if authority := pem_of(cluster, "certificate-authority"):
        info["certificate-authority-data"] = base64.b64encode(authority.data).decode()
    for extension in cluster.get("extensions", ()):
        if text_at(extension, "name") == "client.authentication.k8s.io/exec":
            info["config"] = extension.get("extension")
    return info
