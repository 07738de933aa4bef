"""What a CustomResourceDefinition says about merging, in the form of an entry of schema.json."""

from proxy.values.json import Json, dig, list_at, map_at, text_at


def merge_entry(definition: Json, version: str) -> Json:
    """None if the definition lacks this version. Descriptions and scalars, which are most of it, are left out."""
    for each in list_at(definition, "spec", "versions"):
        if text_at(each, "name") == version:
            return _entry({"x-kubernetes-embedded-resource": True, **map_at(each, "schema", "openAPIV3Schema")})
    return None


def _entry(schema: Json) -> dict[str, Json]:
    entry: dict[str, Json] = {}
    if text_at(schema, "type") == "array":
        entry["list"] = text_at(schema, "x-kubernetes-list-type") or "atomic"
        if entry["list"] != "map":
            return entry
        entry["keys"] = [key for key in list_at(schema, "x-kubernetes-list-map-keys") if type(key) is str]
        schema = map_at(schema, "items")
        entry["defaults"] = {key: dig(schema, "properties", key, "default") for key in entry["keys"]}
    if text_at(schema, "x-kubernetes-map-type") == "atomic":
        entry["atomic"] = True
        return entry
    fields = {name: child for name, value in map_at(schema, "properties").items() if (child := _entry(value))}
    if dig(schema, "x-kubernetes-embedded-resource"):
        fields["metadata"] = {"of": "meta.v1.ObjectMeta"}
    if fields:
        entry["fields"] = fields
    if (values := map_at(schema, "additionalProperties")) and (child := _entry(values)):
        entry["values"] = child
    return entry
