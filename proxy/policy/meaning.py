"""The part of a stored policy object that the compilers read."""

from typing import Final

import orjson

from proxy.policy.metadata import TOO_DEEP
from proxy.values.json import Json, map_at
from proxy.values.nesting import cut_value

_READ_ANNOTATIONS: Final = ("admission-proxy/", "pod-policies.")
_DEPTH_OF_MATCHES: Final = 16
"""Enough of a policy that is too deep to tell which requests it would have judged."""


def meaning_of(item: Json) -> Json:
    """All of an object that a verdict can depend on. Labels, other annotations and the status are left out."""
    metadata = map_at(item, "metadata")
    kept = {key: metadata[key] for key in ("name", "namespace", "uid") if key in metadata}
    annotations = {
        key: text for key, text in map_at(metadata, "annotations").items() if key.startswith(_READ_ANNOTATIONS)
    }
    parts = {key: part for key, part in item.items() if key != "status"}
    meaning = parts | {"metadata": kept | ({"annotations": annotations} if annotations else {})}
    try:
        orjson.dumps({"data": meaning})  # As its record would hold it.
    except orjson.JSONEncodeError:
        return cut_value(meaning, _DEPTH_OF_MATCHES) | {TOO_DEEP: True}
    return meaning
