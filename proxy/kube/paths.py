"""Request targets, built from parts."""

from urllib.parse import quote

from proxy.model.lookup import ApiPath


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
