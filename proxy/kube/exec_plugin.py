"""A kubeconfig's credential plugin. kubernetes-asyncio's runner does not tell a plugin which cluster is meant."""

import asyncio
import base64
import os
import sys
from pathlib import Path

import orjson

from proxy.kube.errors import ConfigError
from proxy.values.json import Json, text_at


async def run_exec_plugin(plugin: dict[str, Json], cluster: dict[str, Json]) -> dict[str, Json]:
    """The plugin's credentials, as the fields of a kubeconfig's user. Raises ConfigError."""
    interactive = plugin.get("interactiveMode") != "Never" and sys.stdin is not None and sys.stdin.isatty()
    spec: dict[str, Json] = {"interactive": interactive}
    if plugin.get("provideClusterInfo"):
        spec["cluster"] = _cluster_info(cluster)
    asked = {"apiVersion": plugin["apiVersion"], "kind": "ExecCredential", "spec": spec}
    variables = {each["name"]: each["value"] for each in plugin.get("env", ())}
    try:
        process = await asyncio.create_subprocess_exec(
            plugin["command"],
            *plugin.get("args", ()),
            env={**os.environ, **variables, "KUBERNETES_EXEC_INFO": orjson.dumps(asked).decode()},
            stdin=None if interactive else asyncio.subprocess.DEVNULL,
            stdout=asyncio.subprocess.PIPE,
            stderr=None if interactive else asyncio.subprocess.PIPE,
        )
    except OSError as error:
        raise ConfigError(f"the exec plugin {plugin['command']} cannot be run: {error.strerror}") from None
    output, complaint = await process.communicate()
    if process.returncode:
        said = (complaint or b"").decode(errors="replace").strip()[-500:]
        raise ConfigError(f"the exec plugin ended with status {process.returncode}. {said}".strip())
    return _user_fields(output, plugin["apiVersion"])


def _cluster_info(cluster: dict[str, Json]) -> dict[str, Json]:
    info = {field: value for field, value in cluster.items() if field not in ("certificate-authority", "extensions")}
    if path := cluster.get("certificate-authority"):
        info["certificate-authority-data"] = base64.b64encode(Path(path).read_bytes()).decode()
    for extension in cluster.get("extensions", ()):
        if text_at(extension, "name") == "client.authentication.k8s.io/exec":
            info["config"] = extension.get("extension")
    return info


def _user_fields(output: bytes, api_version: str) -> dict[str, Json]:
    try:
        answer = orjson.loads(output)
    except orjson.JSONDecodeError:
        answer = None
    if text_at(answer, "apiVersion") != api_version:
        raise ConfigError(f"the exec plugin did not print an ExecCredential of {api_version}")
    user: dict[str, Json] = {}
    if token := text_at(answer, "status", "token"):
        user["token"] = token
    certificate, key = (text_at(answer, "status", field) for field in ("clientCertificateData", "clientKeyData"))
    if certificate and key:
        user["client-certificate-data"] = base64.b64encode(certificate.encode()).decode()
        user["client-key-data"] = base64.b64encode(key.encode()).decode()
    if not user:
        raise ConfigError("the exec plugin gave neither a token nor a certificate with its key")
    return user
