"""Carries what mutations did to an object's wire form back onto its manifest, whose other parts stay as written."""

from proxy.values.json import Json, map_at, text_at


def as_written(written: Json, sent: Json, mutated: Json) -> Json:
    """`sent` is the wire form of `written`, and `mutated` is what rules made of it."""
    result = _as_written(written, sent, mutated)
    if result is not written and text_at(written, "kind") == "Secret" and (texts := map_at(written, "stringData")):
        if "stringData" in sent:
            return result  # It could not be encoded, so rules saw it as it was written.
        # The API server lays `stringData` over `data`, which would undo what a rule did to such a key.
        before, after = map_at(sent, "data"), map_at(mutated, "data")
        kept = {key: text for key, text in texts.items() if before.get(key) == after.get(key)}
        return {**result, "stringData": {**kept, **map_at(mutated, "stringData")}}
    return result


def _as_written(written: Json, sent: Json, mutated: Json) -> Json:
    if mutated is sent:
        return written
    if written is sent:
        return mutated
    if type(sent) is dict and type(mutated) is dict:
        return _map_as_written(written if type(written) is dict else {}, sent, mutated)
    if type(sent) is list and type(mutated) is list and type(written) is list:
        return _list_as_written(written, sent, mutated)
    return written if type(sent) is type(mutated) and sent == mutated else mutated


def _map_as_written(written: dict[str, Json], sent: dict[str, Json], mutated: dict[str, Json]) -> Json:
    # What the wire form leaves out, such as `stringData`, stays. What it adds shows only where a rule changed it.
    result = {key: value for key, value in written.items() if key in mutated or key not in sent}
    for key, value in mutated.items():
        if key not in sent:
            result[key] = value
        elif key in written or (value is not sent[key] and value != sent[key]):
            result[key] = _as_written(written.get(key), sent[key], value)
    return result


def _list_as_written(written: list[Json], sent: list[Json], mutated: list[Json]) -> Json:
    """An item is told by being untouched, or by its name, or else by its place in a list that kept its length."""
    places = {id(item): index for index, item in enumerate(sent)}
    named = {name: index for index, item in enumerate(sent) if (name := _name_of(item))}
    result = []
    for index, item in enumerate(mutated):
        place = places.get(id(item), named.get(_name_of(item), index if len(sent) == len(mutated) else None))
        result.append(item if place is None else _as_written(written[place], sent[place], item))
    return result


def _name_of(item: Json) -> str:
    name = item.get("name") if type(item) is dict else None
    return name if type(name) is str else ""
