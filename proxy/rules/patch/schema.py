"""How the lists and maps of built-in kinds merge. tests/tools/generate_merge_schema.py writes the table."""

from collections.abc import Callable
from functools import cache
from typing import Final

from proxy.values.json import EMPTY, Json

_KEY_DEFAULTS: Final = {"protocol": "TCP"}


class Schema:
    """What is known about one field. The fields of a list are those of its items."""

    __slots__ = (
        "atomic",
        "field",
        "identifying",
        "int_or_string",
        "key_defaults",
        "list_type",
        "map_keys",
        "merge_keys",
        "strings",
    )

    def __init__(self, entry: Json, fields: Json) -> None:
        self.merge_keys: tuple[str, ...] | None = tuple(entry["merge"]) if "merge" in entry else None
        """For a strategic merge: the keys that identify an item, () for a set of scalars, None to replace the list."""
        self.identifying = ("name", *(self.merge_keys or ()))
        """For a strategic merge: the keys by which an entry with anchors chooses items."""
        self.list_type: str = entry.get("list", "")
        """For server-side apply: "atomic", "set" or "map". Empty for all but the lists that we know."""
        self.map_keys: tuple[str, ...] = tuple(entry.get("keys", ()))
        """For server-side apply: the keys that identify an item of a list of type "map"."""
        self.key_defaults: Json = entry.get("defaults", _KEY_DEFAULTS)
        """For server-side apply: the value of a key that an item leaves out."""
        self.atomic: bool = entry.get("atomic", False)
        """For server-side apply: whether this map is only ever replaced whole."""
        self.int_or_string: bool = entry.get("intOrString", False)
        self.strings: bool = entry.get("strings", False)
        """Whether this is a map of labels or annotations, or a value in one."""
        others = self if self.strings else _schema(entry["values"]) if "values" in entry else None
        self.field: Callable[[str], Schema] = _Children(fields, others).__getitem__
        """The schema of the field that has this name."""


class _Children(dict[str, Schema]):
    """Merges ask for a field at every step, and a dict answers without a call in Python."""

    __slots__ = ("_fields", "_others")

    def __init__(self, fields: Json, others: Schema | None) -> None:
        self._fields = fields
        self._others = others

    def __missing__(self, name: str) -> Schema:
        if name not in self._fields:
            return self._others or UNKNOWN  # It is not kept, since a requester chooses such names.
        child = self[name] = _schema(self._fields[name])
        return child


def _schema(entry: Json) -> Schema:
    return Schema(entry, entry.get("fields") or _table()["types"].get(entry.get("of"), EMPTY))


UNKNOWN: Final = Schema(EMPTY, EMPTY)
CUSTOM_RESOURCE: Final = Schema(EMPTY, {"metadata": {"of": "meta.v1.ObjectMeta"}})


def schema_of(resource: Json) -> Schema:
    """The schema of a whole object, by its apiVersion and kind. Of other kinds only `metadata` is known."""
    try:
        return _kinds()[resource["kind"]][resource["apiVersion"]]
    except (KeyError, TypeError):
        return CUSTOM_RESOURCE


def custom_schema(entry: Json) -> Schema:
    """The schema of a whole custom resource, from what `merge_entry` made of its definition."""
    return _schema(entry) if entry else CUSTOM_RESOURCE


@cache
def kind_names() -> frozenset[str]:
    return frozenset(kind.rpartition("/")[2] for kind in _table()["kinds"])


@cache
def _kinds() -> dict[str, dict[str, Schema]]:
    """By kind and apiVersion."""
    table = _table()
    kinds: dict[str, dict[str, Schema]] = {}
    for full_name, type_name in table["kinds"].items():
        version, _, kind = full_name.rpartition("/")
        kinds.setdefault(kind, {})[version] = Schema(EMPTY, table["types"][type_name])
    return kinds


@cache
def _table() -> Json:
    # Policies that only validate pay for none of this.
    from pathlib import Path

    import orjson

    return orjson.loads(Path(__file__).with_suffix(".json").read_bytes())
