"""The variables that are visible at one place in a classic rule, resolved when it compiles."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Final, Protocol

from proxy.documents.fields import FieldPath
from proxy.lang.codegen import Source
from proxy.lang.inline import InlineReader
from proxy.lang.jmespath.emitter import Use
from proxy.lang.template.images import images_of
from proxy.lang.template.known_names import ELEMENT, NameCheck, refuse_misspelt_member
from proxy.lang.template.masking import AUTHORS, REQUESTERS, TextAuthorship
from proxy.model.lookup import RolesRead
from proxy.model.scope import Reader, Scope
from proxy.values.json import MISSING, Json, text_at

_ROLE_FIELDS: Final = ("roles", "clusterRoles")
_FEW_IMAGES: Final = 16
"""More are not kept for the next rule, since no budget would count them while the review waits."""


class RolesRecorder(Protocol):
    def note_roles_read(self, place: FieldPath) -> None:
        """Called for each place that reads the requester's roles, which takes a lookup."""


@dataclass(frozen=True, slots=True, eq=False)
class EntryWithMembers:
    """A context entry of which some members can be read without the rest, and so without its marks."""

    read: Reader
    members: Mapping[str, Reader]

    def __call__(self, scope: Scope) -> Json:
        return self.read(scope)


@dataclass(frozen=True, slots=True)
class Names:
    explain: bool = False
    offline: bool = False
    entries: Mapping[str, Reader] = field(default_factory=dict)
    loops: int = 0
    """How many `foreach` loops enclose this place."""
    in_placeholder: bool = False
    """Inside `{{ }}`, the object of a DELETE is the old one."""
    own_root: str = "request.object"
    """The object that a patch is written over, where `{{ @ }}` is read."""
    others: NameCheck = field(default_factory=NameCheck)
    authorships: Mapping[str | int, TextAuthorship] = field(default_factory=dict)
    """Who wrote each entry, and the elements of the loop at each level."""
    place: FieldPath = field(default=(), compare=False)
    """The field whose expression is being compiled."""
    recorder: RolesRecorder | None = field(default=None, compare=False)

    def __hash__(self) -> int:
        return hash((self.offline, tuple(self.entries.values()), self.loops, self.in_placeholder))

    def with_entry(self, name: str, read: Reader, authorship: TextAuthorship = AUTHORS) -> "Names":
        return replace(self, entries={**self.entries, name: read}, authorships={**self.authorships, name: authorship})

    def with_element(self, authorship: TextAuthorship = AUTHORS) -> "Names":
        return replace(self, loops=self.loops + 1, authorships={**self.authorships, self.loops: authorship})

    def authorship(self, name: str) -> TextAuthorship | None:
        """None if no variable has the name."""
        if name in self.entries:
            return self.authorships.get(name, AUTHORS)
        if element := ELEMENT.fullmatch(name):
            found = self.authorships.get(int(element["level"]) if element["level"] else self.loops - 1)
            return REQUESTERS if found and found.masked and element["index"] else found
        if name == "request" or name in _BUILT_IN:
            return REQUESTERS
        return AUTHORS if name in self.others.given else None

    def at(self, place: FieldPath) -> "Names":
        return replace(self, place=place)

    def for_placeholder(self, place: FieldPath = ()) -> "Names":
        return replace(self, in_placeholder=True, place=place)

    def with_fallback(self) -> "Names":
        return replace(self, others=self.others._replace(has_fallback=True))

    def opened(self) -> "Names":
        return replace(self, others=self.others._replace(is_open=True))

    def check(self, path: tuple[str, ...], use: Use) -> None:
        name = path[0]
        if name == "request" and len(path) > 1:
            refuse_misspelt_member(path[1])
        elif not (name == "request" or name in self.entries or name in _BUILT_IN or self._element(name)):
            self.others.refuse_unknown(path, use, self._visible(), in_loop=self.loops > 0)

    def _visible(self) -> list[str]:
        return ["request", *_BUILT_IN, *self.entries, *(("element", "elementIndex") if self.loops else ())]

    def reader(self, path: tuple[str, ...]) -> tuple[Reader, int]:
        if not path:
            return self._everything(), 0
        name = path[0]
        if name == "request" and name not in self.entries:
            return self._request(path[1] if len(path) > 1 else "")
        if read := self.entries.get(name) or self._element(name):
            if isinstance(read, EntryWithMembers) and len(path) > 1 and path[1] in read.members:
                return read.members[path[1]], 2
            return read, 1
        return self.presettable(name, _BUILT_IN.get(name, _nothing)), 1

    def presettable(self, name: str, read: Reader) -> Reader:
        """A reader that a values file can stand in for."""
        if not self.offline:
            return read
        return lambda scope: scope.presets[name] if name in scope.presets else read(scope)

    def _request(self, member: str) -> tuple[Reader, int]:
        if member == "object" and self.in_placeholder:
            return _OBJECT_IN_BRACES, 2
        if member in _ROLE_FIELDS:
            if self.recorder is not None:
                self.recorder.note_roles_read(self.place)
            return (lambda scope: requester_roles(scope, member)), 2
        return _REQUEST, 1

    def _element(self, name: str) -> Reader | None:
        match = ELEMENT.fullmatch(name)
        if match is None:
            return None
        level = int(match["level"]) if match["level"] else self.loops - 1
        return _element_reader(level, "index" if match["index"] else "value") if 0 <= level < self.loops else None

    def _everything(self) -> Reader:
        readers: dict[str, Reader] = {}
        for name in self._visible():
            readers[name], _ = self.reader((name,))

        def read(scope: Scope) -> Json:
            values = {name: value for name, read in readers.items() if (value := read(scope)) is not MISSING}
            return {**scope.presets, **values}

        return read


def requester_roles(scope: Scope, member: str) -> Json:
    """`request.roles` or `request.clusterRoles`."""
    request = scope.request
    read = RolesRead(request.username, request.groups, request.namespace, bool(scope.rule.policy.namespace))
    return scope.fetch(read, f"request.{member}")[member]


def subject_of(scope: Scope) -> Json:
    """The object after the mutations so far, or the old one for a DELETE."""
    return scope.request.old_object if scope.object is None else scope.object


def _emit_object_in_braces(source: Source) -> str:
    request = _REQUEST.emit(source)
    return source.assign(f'{request}.get("oldObject" if {request}["operation"] == "DELETE" else "object")')


_REQUEST: Final = InlineReader(lambda source: source.assign("scope.request_value"))
_OBJECT_IN_BRACES: Final = InlineReader(_emit_object_in_braces)


@lru_cache(maxsize=32)
def _element_reader(level: int, part: str) -> Reader:
    def emit(source: Source) -> str:
        element = source.assign(f"scope.run.elements[{level:d}]")
        source.line(f"if {element}.taint: scope.run.mark({element}.taint)")
        return source.assign(f"{element}.{part}")

    return InlineReader(emit)


def _service_account(part: int) -> Reader:
    def read(scope: Scope) -> Json:
        parts = text_at(scope.request_value, "userInfo", "username").split(":")
        return parts[part] if len(parts) == 4 and parts[:2] == ["system", "serviceaccount"] else ""

    return read


def _images(scope: Scope) -> Json:
    return scope.run.images(_find_images, scope)


def _find_images(scope: Scope) -> Json:
    subject = subject_of(scope)
    images = scope.recall("images", subject)
    if images is None:
        images = images_of(subject, scope)
        if images is not MISSING and sum(map(len, images.values())) <= _FEW_IMAGES:
            scope.learn("images", subject, images)
    return images


def _nothing(_: Scope) -> Json:
    return MISSING


_BUILT_IN: Final[Mapping[str, Reader]] = {
    "serviceAccountNamespace": _service_account(2),
    "serviceAccountName": _service_account(3),
    "images": _images,
}
