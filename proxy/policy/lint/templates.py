"""The text of a classic rule: its placeholders, and what looks like one and is not."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Final, NamedTuple, Self

from proxy.documents.fields import Field
from proxy.lang.jmespath.syntax import HOLE
from proxy.lang.template.nested import STAND_IN, with_stand_ins
from proxy.lang.template.placeholders import placeholders_in
from proxy.policy.lint.jmespath_types import JmesPathTypes
from proxy.policy.lint.notebook import Notebook, Topic, quoted
from proxy.policy.lint.redaction import Origins, origin_of
from proxy.schemas.place import UNKNOWN, Place

_BUILT_IN_PATH: Final = r"(?:request\.(?:object|oldObject|userInfo|operation|namespace|name)\b|element\.[a-z])"
_BARE_PATH: Final = re.compile(rf"\s*(?:[a-z_]+\(\s*)*{_BUILT_IN_PATH}")
_HALF_BRACED: Final = re.compile(rf"(?<!\{{)\{{\s*{_BUILT_IN_PATH}|^[^{{]*{_BUILT_IN_PATH}[^{{}}]*\}}\}}")
_OPENING: Final = re.compile(r"(?<!\\)\{\{")
_LONGEST_SEARCHED: Final = 1024


class Filled(NamedTuple):
    """What a text gives."""

    place: Place = UNKNOWN
    origin: str = ""
    """The fetched entry that hides it, if any does."""
    outline: str = ""
    """The text with STAND_IN for each placeholder."""


@dataclass(frozen=True, slots=True)
class Visible:
    """The variables in sight at one point of a rule."""

    notebook: Notebook
    places: Mapping[str, Place]
    hidden: Origins

    def with_variable(self, name: str, value: Filled) -> Self:
        self.notebook.spend(len(self.places))
        hidden = {key: origin for key, origin in {**self.hidden, name: value.origin}.items() if origin}
        return replace(self, places={**self.places, name: value.place}, hidden=hidden)

    def template(self, field: Field) -> Filled:
        """For a string that may hold placeholders."""
        text, values = self._placeholders(field)
        self._check_braces(field, HOLE.sub("", text))
        whole = HOLE.fullmatch(text.strip())
        place = values[int(whole[1])].place if whole else UNKNOWN
        return Filled(place, max([each.origin for each in values], default=""), HOLE.sub(STAND_IN, text))

    def tree(self, field: Field) -> Filled:
        """For any value. Its strings and keys are templates."""
        if type(field.value) is str:
            return self.template(field)
        parts = list(field) if type(field.value) is list else []
        for key in field.value if type(field.value) is dict else ():
            # A key such as `element.name` is a common label, so only a key with braces is looked at.
            parts += [field[key], Field(key, field[key].path)] if "{" in key else [field[key]]
        return Filled(origin=max([self.tree(part).origin for part in parts], default=""))

    def expression(self, field: Field, data: Place | None = None) -> Filled:
        """For JMESPath that is written without braces, over the variables or else over `data`."""
        text, values = self._placeholders(field)
        whole = HOLE.fullmatch(text.strip())
        result = values[int(whole[1])] if whole and data is None else self._follow(field, text, data)
        return result._replace(origin=max([each.origin for each in (result, *values)]))

    def _placeholders(self, field: Field) -> tuple[str, list[Filled]]:
        text, expressions = placeholders_in(field.text())
        return text, [self._follow(field, each, None) for each in expressions]

    def _follow(self, field: Field, expression: str, data: Place | None) -> Filled:
        types, text = JmesPathTypes(self.notebook, field, self.places), with_stand_ins(expression)
        place = types.follow(text) if data is None else types.follow(text, data)
        return Filled(place, origin_of(types.names_read, self.hidden))

    def _check_braces(self, field: Field, rest: str) -> None:
        """`rest` is the text outside the placeholders."""
        opening = _OPENING.search(rest)
        if opening and "}}" not in rest[opening.end() :]:
            message = f"{quoted(rest[opening.start() :].strip())} has no closing }}}}, so it is plain text"
        elif len(rest) > _LONGEST_SEARCHED:
            return
        elif _HALF_BRACED.search(rest):
            message = "a variable needs two braces on each side, so this is plain text"
        elif rest == field.value and field.path[-1] != "message" and _BARE_PATH.match(rest):
            message = without_braces(rest)
        else:
            return
        self.notebook.warn(Topic.BRACES, field, message)


def without_braces(text: str) -> str:
    return f"{quoted(text)} is plain text, not a variable; write it inside {{{{ }}}}"
