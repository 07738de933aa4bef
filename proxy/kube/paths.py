"""Request targets, built from parts."""

import re
from typing import Final
from urllib.parse import quote

from proxy.model.lookup import ApiPath

DNS_LABEL: Final = re.compile(r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?")
DEFINITIONS: Final = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
ONLY_METADATA: Final = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1"
"""The `Accept` header of a list whose items hold nothing but their metadata."""


def encode_path(path: ApiPath) -> str:
    """The path without its query."""
    if path.endpoint:
        return f"/{path.endpoint}"
    parts = ["apis", path.group] if path.group else ["api"]
    parts.append(path.version)
    if path.namespace:
        parts += ["namespaces", path.namespace]
    parts += [path.resource, path.name, path.subresource]
    return "".join(f"/{quote(part, safe=':')}" for part in parts if part)


def name_selector(name: str) -> str:
    """The field selector for one object."""
    return "metadata.name=" + name.replace("\\", "\\\\").replace(",", "\\,").replace("=", "\\=")
