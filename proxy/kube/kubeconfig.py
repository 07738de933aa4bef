"""One context of a kubeconfig, read as kubectl reads it.

kubernetes-asyncio passes over the fields that it does not know, and ranks some that it knows differently. Either would
make us another user than the file names, so it is given only what has been checked here.
"""

import base64
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Final, NamedTuple
from urllib.parse import quote

import yaml

from proxy.kube.errors import ConfigError
from proxy.values.json import Json, text_at

_CLUSTER_FIELDS: Final[Mapping[str, type]] = {
    "server": str,
    "tls-server-name": str,
    "insecure-skip-tls-verify": bool,
    "certificate-authority": str,
    "certificate-authority-data": str,
    "proxy-url": str,
    "disable-compression": bool,
    "extensions": list,
}
_USER_FIELDS: Final[Mapping[str, type]] = {
    "client-certificate": str,
    "client-certificate-data": str,
    "client-key": str,
    "client-key-data": str,
    "token": str,
    "tokenFile": str,
    "username": str,
    "password": str,
    "as": str,
    "as-uid": str,
    "as-groups": list,
    "as-user-extra": dict,
    "auth-provider": dict,
    "exec": dict,
    "extensions": list,
}
_CONTEXT_FIELDS: Final[Mapping[str, type]] = {"cluster": str, "user": str, "namespace": object, "extensions": list}
_EXEC_FIELDS: Final[Mapping[str, type]] = {
    "command": str,
    "args": list,
    "env": list,
    "apiVersion": str,
    "installHint": str,
    "provideClusterInfo": bool,
    "interactiveMode": str,
}
_TYPE_NAMES: Final[Mapping[type, str]] = {str: "text", bool: "true or false", list: "a list", dict: "a map"}
_FILES: Final = ("certificate-authority", "client-certificate", "client-key", "tokenFile")
_STATIC_CREDENTIALS: Final = {"token", "tokenFile", "username", "client-certificate", "client-certificate-data"}
_CONFLICTS: Final = (
    ("certificate-authority", "certificate-authority-data"),
    ("insecure-skip-tls-verify", "certificate-authority"),
    ("insecure-skip-tls-verify", "certificate-authority-data"),
    ("client-certificate", "client-certificate-data"),
    ("client-key", "client-key-data"),
    ("token", "username"),
    ("tokenFile", "username"),
    ("auth-provider", "exec"),
)


class KubeContext(NamedTuple):
    name: str
    cluster: dict[str, Json]
    user: dict[str, Json]
    """It has only the credentials that kubectl would send."""
    impersonation: list[tuple[str, str]]
    """Headers for every call."""


def read_context(path: Path, name: str | None) -> KubeContext:
    """The context of this name, or the current one. Raises ConfigError, OSError or a YAMLError."""
    config = yaml.safe_load(path.read_bytes())
    name = name or text_at(config, "current-context")
    if not name:
        raise ConfigError("it has no current-context")
    context = _checked(_entry(config, "context", name), _CONTEXT_FIELDS, "context")
    cluster = _checked(_entry(config, "cluster", context.get("cluster", "")), _CLUSTER_FIELDS, "cluster")
    user = _checked(_entry(config, "user", context["user"]), _USER_FIELDS, "user") if "user" in context else {}
    folder = path.absolute().parent
    for section in (cluster, user):
        section.update({field: str(folder / section[field]) for field in _FILES if field in section})
    _check_addresses(cluster)
    # As in kubectl, credentials are not sent in the clear.
    credentials = _credentials(user, folder) if cluster["server"].startswith("https:") else {}
    return KubeContext(name, cluster, credentials, _impersonation(user))


def _entry(config: Json, kind: str, name: str) -> Json:
    entries = config.get(f"{kind}s") if type(config) is dict else None
    found = [entry for entry in entries or () if text_at(entry, "name") == name]
    if len(found) != 1:
        raise ConfigError(f'it has {"more than one" if found else "no"} {kind} named "{name}"')
    if type(section := found[0].get(kind) or {}) is not dict:
        raise ConfigError(f'the {kind} "{name}" is not a map')
    _checked(found[0], {"name": str, kind: dict}, f"{kind} entry")  # A field that is indented too little lands here.
    return section


def _checked(section: Json, fields: Mapping[str, type], what: str) -> dict[str, Json]:
    """The fields that are set. An empty one counts as absent."""
    for field, value in section.items():
        if field not in fields:
            # With a space missing, `token:text` is one key, so only the start of it may be shown.
            shown = re.split(r"[^A-Za-z_-]", str(field))[0][:40]
            raise ConfigError(f'the {what} has the field "{shown}", which is not supported')
        if value is not None and not isinstance(value, fields[field]):
            raise ConfigError(f'the {what}\'s "{field}" must be {_TYPE_NAMES[fields[field]]}')
    present = {field: value for field, value in section.items() if value}
    for one, other in _CONFLICTS:
        if one in present and other in present:
            raise ConfigError(f'the {what} has both "{one}" and "{other}"')
    return present


def _check_addresses(cluster: dict[str, Json]) -> None:
    for field in ("server", "proxy-url") if "proxy-url" in cluster else ("server",):
        scheme, _, rest = cluster.get(field, "").partition("://")
        if scheme.lower() not in ("http", "https") or not rest:
            raise ConfigError(f'the cluster\'s "{field}" must begin with https:// or http://')
        cluster[field] = f"{scheme.lower()}://{rest}"


def _credentials(user: dict[str, Json], folder: Path) -> dict[str, Json]:
    user = dict(user)
    if "tokenFile" in user:
        user.pop("token", None)
    if "username" in user:
        user.setdefault("password", "")
    if user.keys() & _STATIC_CREDENTIALS:
        user.pop("exec", None)
    if "exec" in user:
        plugin = user["exec"] = _checked(user["exec"], _EXEC_FIELDS, "exec plugin")
        if not {"command", "apiVersion"} <= plugin.keys():
            raise ConfigError('the exec plugin needs "command" and "apiVersion"')
        if "/" in plugin["command"]:
            plugin["command"] = str(folder / plugin["command"])
    if user.keys() & {"token", "tokenFile", "username"}:
        user.pop("auth-provider", None)
    if "auth-provider" in user:
        if text_at(user, "auth-provider", "name") not in ("oidc", "gcp"):
            raise ConfigError('the user\'s "auth-provider" is not supported: use an exec plugin')
        options = user["auth-provider"].get("config") or {}
        if authority := options.get("idp-certificate-authority"):
            options.setdefault("idp-certificate-authority-data", base64.b64encode((folder / authority).read_bytes()))
    return user


def _impersonation(user: dict[str, Json]) -> list[tuple[str, str]]:
    headers = []
    for field, header in (("as", "Impersonate-User"), ("as-uid", "Impersonate-Uid")):
        if field in user:
            headers += _headers(field, header, [user[field]])
    headers += _headers("as-groups", "Impersonate-Group", user.get("as-groups", []))
    for key, values in user.get("as-user-extra", {}).items():
        headers += _headers("as-user-extra", f"Impersonate-Extra-{quote(str(key), safe='')}", values)
    if headers and "as" not in user:
        raise ConfigError('the user\'s "as-uid", "as-groups" and "as-user-extra" need "as"')
    return headers


def _headers(field: str, header: str, values: Json) -> list[tuple[str, str]]:
    """A blank value would reach the API server as an empty header, which impersonates nobody."""
    if type(values) is not list or not all(
        type(each) is str and each.strip() and each.isprintable() for each in values
    ):
        shape = "one line of text" if field in ("as", "as-uid") else "lists of one-line texts"
        raise ConfigError(f'the user\'s "{field}" must hold {shape}')
    return [(header, value) for value in values]
