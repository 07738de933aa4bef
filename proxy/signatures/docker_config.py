"""Logins, from a Docker config."""

import re
from collections.abc import Mapping

from proxy.documents.fields import Field
from proxy.model.images import Login
from proxy.signatures.reading import decoded, json_object, reading
from proxy.values.kubernetes.image import DOCKER_HUB

_DOCKER_HUB_NAMES = ("docker.io", "registry-1.docker.io", DOCKER_HUB)
_PADDED_PORT = re.compile(r":0++([0-9]+)$")


def canonical_registry(name: str) -> str:
    """A runtime reads a port as a number, so zeros before it change nothing."""
    name = _PADDED_PORT.sub(r":\1", name.lower()).removesuffix(":443")
    return DOCKER_HUB if name in _DOCKER_HUB_NAMES else name


def parse_docker_config(content: bytes, *, bare: bool = False) -> dict[str, Login]:
    """By registry, and perhaps a path. A `bare` config is the older `.dockercfg`, which has no `auths` around it."""
    import json  # It tells UTF-16 and a byte order mark, with which editors on Windows save.

    with reading("the Docker config"):
        root = json_object(content.decode(json.detect_encoding(content)))
        entries = root if bare else root["auths"]
        logins = {_place(name): _login(entries[name]) for name in entries.mapping()}
    return {place: login for place, login in logins.items() if any(login)}


def login_for(logins: Mapping[str, Login], registry: str, path: str) -> Login | None:
    """The host must be the very one. Of its entries, that with the longest path wins."""
    place = f"{registry}/{path}" if logins else ""
    while place and place not in logins:
        place = place.rpartition("/")[0]
    return logins.get(place) if place else None


def _place(name: str) -> str:
    registry, _, path = name.split("://")[-1].strip("/").partition("/")
    return canonical_registry(registry) + ("" if path in ("", "v1", "v2") else f"/{path}")


def _login(entry: Field) -> Login:
    username, _, password = decoded(entry["auth"]).decode().partition(":")
    if not username:
        username, password = entry["username"].text(), entry["password"].text()
    return Login(username, password, entry["identitytoken"].text(), entry["registrytoken"].text())
