"""One context of a kubeconfig, read as kubectl reads it.

A field that was passed over, or ranked otherwise, would make us another user than the file names. So each is checked.
"""

import base64
import os
import re
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import Final, NamedTuple
from urllib.parse import quote

import yaml

from proxy.kube.environment_proxy import is_http_url
from proxy.kube.errors import ConfigError
from proxy.kube.tls import Pem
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
    user_file: Path
    user_name: str
    namespace: str = ""


class _Entry(NamedTuple):
    fields: dict[str, Json]
    file: Path


def kubectl_files() -> list[Path]:
    """The files that kubectl reads when it is given none. It passes over those that do not exist."""
    listed = [Path(each) for each in os.environ.get("KUBECONFIG", "").split(os.pathsep) if each]
    return [path for path in listed if path.exists()] or listed[:1] or [Path.home() / ".kube" / "config"]


def read_context(files: Sequence[Path], name: str | None) -> KubeContext:
    """The named context, or the current one. The first file to give a value wins. Raises ConfigError or OSError."""
    configs = {path: _load(path) for path in files}
    name = name or next(filter(None, (text_at(config, "current-context") for config in configs.values())), "")
    if not name:
        raise ConfigError("it has no current-context")
    context = _entry(configs, "context", name, _CONTEXT_FIELDS).fields
    cluster = _entry(configs, "cluster", context.get("cluster", ""), _CLUSTER_FIELDS).fields
    user_name = context.get("user", "")
    user = _entry(configs, "user", user_name, _USER_FIELDS) if user_name else _Entry({}, files[0])
    _check_addresses(cluster)
    # As in kubectl, credentials are not sent in the clear.
    is_encrypted = cluster["server"].startswith("https:")
    credentials = _credentials(user.fields, user.file.absolute().parent) if is_encrypted else {}
    namespace = str(context.get("namespace", ""))
    return KubeContext(name, cluster, credentials, _impersonation(user.fields), user.file, user_name, namespace)


def pem_of(section: Mapping[str, Json], field: str) -> Pem | None:
    """From the field's `-data` form, or from the file that it names. Raises ConfigError or OSError."""
    if encoded := section.get(f"{field}-data"):
        try:
            return Pem(base64.b64decode("".join(encoded.split()), validate=True))
        except ValueError:
            raise ConfigError(f'"{field}-data" is not base64') from None
    return Pem(Path(path).read_bytes(), Path(path)) if (path := section.get(field)) else None


def store_provider_config(context: KubeContext, changes: Mapping[str, str]) -> None:
    """Writes to the user's auth-provider, under the lock that kubectl takes. Raises OSError."""
    lock, target = Path(f"{context.user_file}.lock"), context.user_file.resolve()
    lock.touch(exist_ok=False)
    try:
        config = _load(target)
        for entry in config["users"]:
            if entry["name"] == context.user_name:
                entry["user"]["auth-provider"]["config"].update(changes)
        with NamedTemporaryFile(dir=target.parent, delete=False) as draft:
            try:
                draft.write(yaml.safe_dump(config, sort_keys=False, encoding="utf-8"))
                draft.flush()
                shutil.copymode(target, draft.name)
                os.replace(draft.name, target)
            finally:
                Path(draft.name).unlink(missing_ok=True)
    finally:
        lock.unlink()


def _load(path: Path) -> Json:
    try:
        config = yaml.load(path.read_bytes(), yaml.CSafeLoader)
    # A scalar that does not fit its tag gives any of the others. Each text quotes the file, tokens included.
    except (yaml.YAMLError, AttributeError, LookupError, ValueError) as error:
        mark = getattr(error, "problem_mark", None)
        raise ConfigError(f"{path} is not valid YAML" + (f" at line {mark.line + 1}" if mark else "")) from None
    if config is not None and type(config) is not dict:
        raise ConfigError(f"{path} is not a kubeconfig")
    return config or {}


def _entry(configs: Mapping[Path, Json], kind: str, name: str, fields: Mapping[str, type]) -> _Entry:
    """Entries are never mixed, and the paths in one start at the folder of its own file."""
    for path, config in configs.items():
        if type(entries := config.get(f"{kind}s") or []) is not list:
            raise ConfigError(f'its "{kind}s" must be a list')
        found = [entry for entry in entries if text_at(entry, "name") == name]
        if len(found) > 1:
            raise ConfigError(f'it has more than one {kind} named "{name}"')
        if not found:
            continue
        if type(section := found[0].get(kind) or {}) is not dict:
            raise ConfigError(f'the {kind} "{name}" is not a map')
        # A field that is indented too little lands here.
        _checked(found[0], {"name": str, kind: dict}, f"{kind} entry")
        section = _checked(section, fields, kind)
        paths = {field: str(path.absolute().parent / section[field]) for field in _FILES if field in section}
        return _Entry(section | paths, path)
    raise ConfigError(f'it has no {kind} named "{name}"')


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
        cluster[field] = f"{scheme.lower()}://{rest}"
        if not is_http_url(cluster[field]):
            raise ConfigError(f'the cluster\'s "{field}" must be a URL that begins with https:// or http://')


def _credentials(user: dict[str, Json], folder: Path) -> dict[str, Json]:
    user = dict(user)
    if "tokenFile" in user:
        user.pop("token", None)
    if user.keys() & _STATIC_CREDENTIALS:
        user.pop("exec", None)
    if "exec" in user:
        plugin = user["exec"] = _checked(user["exec"], _EXEC_FIELDS, "exec plugin")
        if not {"command", "apiVersion"} <= plugin.keys():
            raise ConfigError('the exec plugin needs "command" and "apiVersion"')
        if plugin.get("interactiveMode", "Never") not in ("Never", "IfAvailable", "Always"):
            raise ConfigError('the exec plugin\'s "interactiveMode" must be Never, IfAvailable or Always')
        if "/" in plugin["command"]:
            plugin["command"] = str(folder / plugin["command"])
    if user.keys() & {"token", "tokenFile", "username"}:
        user.pop("auth-provider", None)
    if "auth-provider" in user:
        if text_at(user, "auth-provider", "name") not in ("oidc", "gcp"):
            raise ConfigError('the user\'s "auth-provider" is not supported: use an exec plugin')
        if type(options := user["auth-provider"].get("config") or {}) is not dict:
            raise ConfigError('the auth-provider\'s "config" must be a map')
        if authority := options.get("idp-certificate-authority"):
            if type(authority) is not str:
                raise ConfigError('the auth-provider\'s "idp-certificate-authority" must be text')
            options["idp-certificate-authority"] = str(folder / authority)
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
