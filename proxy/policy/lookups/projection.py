"""A projection of a GlobalContextEntry."""

from collections.abc import Callable

from proxy.model.scope import Scope
from proxy.values.json import MISSING, Json


class Projection:
    """A view of an entry's data. The first rule that reads it computes it, within that rule's own deadline."""

    __slots__ = ("_data", "_query", "_value")

    def __init__(self, query: Callable[[Json, Scope], Json], data: Json) -> None:
        self._query = query
        self._data = data
        self._value = MISSING

    def narrowed(self, narrow: Callable[[Json], Json]) -> "Projection":
        """The same view of what `narrow` leaves of the data."""
        data = narrow(self._data)
        return self if data is self._data else Projection(self._query, data)

    def value(self, scope: Scope) -> Json:
        if self._value is MISSING:
            self._value = self._query(self._data, scope)
        return self._value
