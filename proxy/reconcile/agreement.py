"""Whether a stored object already is what a rule wants, and what to put in its place if it is not."""

from base64 import b64encode

from proxy.reconcile.objects import (
    OWN_ANNOTATIONS,
    annotations_of,
    content_of,
    is_record_keeping,
    labels_of,
)
from proxy.reconcile.ownership import is_origin_label
from proxy.values.json import Json, list_at, map_at


def with_metadata(item: Json, **fields: Json) -> Json:
    return {**item, "metadata": {**map_at(item, "metadata"), **fields}}


def as_stored(value: Json, labels: dict[str, str]) -> Json:
    """A wanted object with these labels of origin, and none of the labels and records that came with a copy."""
    own_labels = {key: text for key, text in labels_of(value).items() if not is_origin_label(key)}
    annotations = {key: text for key, text in annotations_of(value).items() if key not in OWN_ANNOTATIONS}
    value = with_metadata(value, labels=own_labels | labels, annotations=annotations)
    texts = map_at(value, "stringData")
    if (value["apiVersion"], value["kind"]) == ("v1", "Secret") and all(type(text) is str for text in texts.values()):
        value.pop("stringData", None)
        if texts:
            encoded = {key: b64encode(text.encode()).decode() for key, text in texts.items()}
            value["data"] = {**map_at(value, "data"), **encoded}
    return value


def replacement(wanted: Json, live: Json) -> Json:
    """`wanted` as an update of just this version of `live`, with what controllers keep on it."""
    records = {key: text for key, text in annotations_of(live).items() if is_record_keeping(key)}
    finalizers = [*list_at(live, "metadata", "finalizers")]
    finalizers += [each for each in list_at(wanted, "metadata", "finalizers") if each not in finalizers]
    updated = with_metadata(
        wanted,
        uid=live["metadata"]["uid"],
        resourceVersion=live["metadata"]["resourceVersion"],
        annotations=records | dict(annotations_of(wanted)),
        finalizers=finalizers,
        ownerReferences=list_at(wanted, "metadata", "ownerReferences") or list_at(live, "metadata", "ownerReferences"),
    )
    return updated | ({"status": live["status"]} if "status" in live else {})


def substance_of(item: Json) -> Json:
    """Its content, without the labels of origin."""
    content = content_of(item)
    labels = {key: text for key, text in labels_of(item).items() if not is_origin_label(key)}
    return with_metadata(content, labels=labels)


def may_be_filled_in(live: Json, wanted: Json) -> bool:
    """For an object that the API server will not change back: whether a controller may have added what it has besides.

    None makes an object immutable, and whoever does could add to it for good.
    """
    return bool(live.get("immutable")) <= bool(wanted.get("immutable")) and includes(
        substance_of(live), substance_of(wanted)
    )


def includes(stored: Json, wanted: Json) -> bool:
    """Whether `stored` has all that is wanted. What it has besides may be defaults, or may be someone's additions."""
    if type(wanted) is dict and (type(stored) is dict or stored is None):
        return all(includes((stored or {}).get(key), part) for key, part in wanted.items())
    if type(wanted) is list and type(stored) is list:
        return len(stored) == len(wanted) and all(map(includes, stored, wanted))
    return bool(stored == wanted or (stored is None and not wanted) or wanted is None)
