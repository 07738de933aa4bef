"""The object under review, as the mutations so far have left it."""

from collections.abc import Callable
from typing import Self, TypeVar

from proxy.model.request import Request
from proxy.values.json import Json

T = TypeVar("T")


class Draft:
    """A `Scope` inherits this part, so that generated code reaches `scope.object` in one step."""

    __slots__ = ("base", "object", "request", "request_value")

    def __init__(self, request: Request) -> None:
        self.request = request
        """It is never edited. Only `supposing` puts another in its place, and only for a while."""
        self.object: Json = request.object
        """The object after the mutations so far."""
        self.base: Json = request.object
        """The object as the running rule found it."""
        self.request_value: Json = request.raw
        """What `request` means in an expression."""

    def replace_object(self, replacement: Json) -> None:
        if replacement is not self.object:
            self.object = replacement
            self.request_value = value = self.request_value.copy()
            value["object"] = replacement

    def settle(self, value: Json) -> None:
        """Makes this the object that the next rule finds."""
        self.base = value
        self.replace_object(value)

    def replace_request_value(self, value: Json) -> None:
        self.request_value = value

    def supposing(self, work: Callable[[Self], T], request: Request, value: Json, request_value: Json) -> T:
        """Does the work as if this request and object had come. Whatever it does to the draft is then undone."""
        saved = self.request, self.object, self.base, self.request_value
        self.request, self.request_value = request, request_value
        self.object = self.base = value
        try:
            return work(self)
        finally:
            self.request, self.object, self.base, self.request_value = saved
