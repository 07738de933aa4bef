"""The part of a stored policy object that the compilers read."""

from typing import Final

import orjson

from proxy.model.rule import Policy
from proxy.policy.metadata import TOO_DEEP
from proxy.values.json import Json, map_at
from proxy.values.nesting import cut_value

_READ_ANNOTATIONS: Final = ("admission-proxy/", "pod-policies.")
_REPORTED_ANNOTATIONS: Final = frozenset(f"policies.kyverno.io/{key}" for key in ("category", "severity", "scored"))
NO_REPORTS_LABEL: Final = "reports.kyverno.io/disabled"
_DEPTH_OF_MATCHES: Final = 16
"""Enough of a policy that is too deep to tell which requests it would have judged."""


def meaning_of(item: Json) -> Json:
    """All of an object that a verdict or a report can depend on, which leaves out the status and most metadata."""
    metadata = map_at(item, "metadata")
    kept = {key: metadata[key] for key in ("name", "namespace", "uid") if key in metadata}
    annotations = {
        key: text
        for key, text in map_at(metadata, "annotations").items()
        if key.startswith(_READ_ANNOTATIONS) or key in _REPORTED_ANNOTATIONS
    }
    if NO_REPORTS_LABEL in map_at(metadata, "labels"):
        kept["labels"] = {NO_REPORTS_LABEL: ""}
    parts = {key: part for key, part in item.items() if key != "status"}
    meaning = parts | {"metadata": kept | ({"annotations": annotations} if annotations else {})}
    try:
        orjson.dumps({"data": meaning})  # As its record would hold it.
    except orjson.JSONEncodeError:
        return cut_value(meaning, _DEPTH_OF_MATCHES) | {TOO_DEEP: True}
    return meaning


def authored_text(policy: Policy) -> Json:
    """For a digest that changes with an edit, and not with the API version in which the policy was read."""
    return {key: part for key, part in policy.document.items() if key not in ("apiVersion", "metadata")}
