"""Walking parsed JSON a level at a time. It is the one use of what CPython's collector sees in a container."""

from gc import get_referents

from proxy.values.json import Json


def next_level(level: list[Json]) -> list[Json]:
    """The values of these maps and the items of these lists, in no order.

    It is one call that runs in C, where a loop in Python would slow every large review. That a map with string keys
    gives its values alone is not promised, so a test checks it on each Python.
    """
    return get_referents(*level)
