"""A place in an object, and the types that a value there can have."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Final

from proxy.values.json import EMPTY, Json

_DEEPEST_SEARCH: Final = 6
_MOST_OPTIONS: Final = 64


class Place:
    """It has several options where a rule matches several kinds, and then anything that one of them allows can exist.

    An option is a type in the form of `openapi.compact`, where a Place may stand for any inner type.
    """

    __slots__ = ("_types", "label", "options")

    def __init__(self, options: Iterable[Json], label: str = "", types: Mapping[str, Json] = EMPTY) -> None:
        self.label = label
        """How a message names it, such as `Pod.spec.containers[]`."""
        self._types = types
        resolved = (types.get(each, each) if type(each) is str else each for each in options)
        distinct = tuple({id(each): each for each in resolved}.values())
        self.options: tuple[Json, ...] = distinct if len(distinct) <= _MOST_OPTIONS else ("any",)

    @property
    def is_unknown(self) -> bool:
        return not self.options or "any" in self.options

    @property
    def forms(self) -> set[str]:
        """`fields`, `values`, `items`, `enum`, `null` or a scalar's name, for each option."""
        return {each if type(each) is str else next(iter(each)) for each in self.options}

    def field(self, name: str) -> "Place | None":
        """None if no value here can have it."""
        found = [fields[name] for fields in self.parts("fields") if name in fields] + self.parts("values")
        return self._inner(found, f"{self.label}.{name}" if self.label else name)

    def item(self) -> "Place | None":
        """None if no value here is a list."""
        return self._inner(self.parts("items"), f"{self.label}[]")

    def any_member(self) -> "Place":
        """The value of a key that only a run can tell."""
        values = None if self.parts("fields") else self._inner(self.parts("values"), f"{self.label}.*")
        return values or UNKNOWN

    def field_names(self) -> list[str]:
        return [name for fields in self.parts("fields") for name in fields]

    def paths_to(self, name: str) -> Iterator[str]:
        """The labels of the fields of this name below here, the nearest first."""
        level, seen = [self], set[int]()
        for _ in range(_DEEPEST_SEARCH):
            below: list[Place] = []
            for place in level:
                if not place.is_unknown and not seen.issuperset(map(id, place.options)):
                    seen.update(map(id, place.options))
                    names = place.field_names()
                    yield from [f"{place.label}.{name}"] if name in names else ()
                    below += filter(None, [place.item(), *(place.field(each) for each in names if each != "status")])
            level = below

    def parts(self, form: str) -> list[Json]:
        """What the options of this form hold."""
        return [each[form] for each in self.options if type(each) is dict and form in each]

    def _inner(self, found: list[Json], label: str) -> "Place | None":
        if self.is_unknown:
            return UNKNOWN
        if not found:
            return None
        return either(each if isinstance(each, Place) else Place([each], label, self._types) for each in found)


def either(places: Iterable[Place], label: str = "") -> Place:
    """With no places it has no options, as the items of an empty list have none."""
    given = list(places)
    types = next((each._types for each in given if each._types), EMPTY)
    label = label or next((each.label for each in given if each.label), "")
    return Place([option for each in given for option in each.options], label, types)


def list_of(item: Place) -> Place:
    return Place([{"items": item}], item.label.removesuffix("[]"))


UNKNOWN: Final = Place(["any"])
NOTHING: Final = Place([])
