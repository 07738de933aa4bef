"""An OpenAPI schema in the compact form that `FieldType` reads.

A type is the name of a scalar or of another type, or a map with one key: `fields`, `values`, `items` or `enum`.
"""

from collections.abc import Callable
from typing import Final

from proxy.values.json import Json, dig, list_at, map_at, text_at

SCALARS: Final = ("string", "integer", "number", "boolean", "int-or-string", "quantity")
OBJECT_META: Final = "meta.v1.ObjectMeta"


def compact(schema: Json, name_of_reference: Callable[[str], str] = lambda _: "any") -> Json:
    if reference := text_at(schema, "$ref"):
        return name_of_reference(reference)
    kind = text_at(schema, "type")
    if not kind and len(alone := list_at(schema, "allOf")) == 1:
        return compact(alone[0], name_of_reference)
    if dig(schema, "x-kubernetes-int-or-string") or text_at(schema, "format") == "int-or-string":
        return "int-or-string"
    if kind == "array":
        return {"items": compact(map_at(schema, "items"), name_of_reference)}
    if kind == "string" and (choices := [each for each in list_at(schema, "enum") if type(each) is str]):
        return {"enum": choices}
    if kind in SCALARS:
        return kind
    if dig(schema, "x-kubernetes-preserve-unknown-fields"):
        return "any"
    if properties := map_at(schema, "properties"):
        fields = {name: compact(each, name_of_reference) for name, each in properties.items()}
        if dig(schema, "x-kubernetes-embedded-resource"):
            fields |= {"apiVersion": "string", "kind": "string", "metadata": OBJECT_META}
        return {"fields": fields}
    if values := map_at(schema, "additionalProperties"):
        return {"values": compact(values, name_of_reference)}
    return "any"
