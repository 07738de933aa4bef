"""Where the checks of one document write their warnings, and the words for a field or value that cannot exist."""

from collections.abc import Iterable
from enum import StrEnum
from typing import Final, NamedTuple

from proxy.documents.fields import Field, FieldPath, dotted
from proxy.lang.template.nested import STAND_IN
from proxy.schemas.catalog import KindCatalog
from proxy.schemas.place import UNKNOWN, Place
from proxy.values.suggest import suggestion
from proxy.values.wildcard import has_wildcard

MOST_WARNINGS: Final = 100
_MOST_STEPS: Final = 200_000
_LONGEST_NAME: Final = 100
_FORM_NAMES: Final = {"fields": "a map", "values": "a map", "items": "a list", "enum": "a string"}
_FORM_NAMES.update({"integer": "an integer", "int-or-string": "an integer or a string"})


class Topic(StrEnum):
    KIND = "unknown-kind"
    FIELD = "unknown-field"
    VALUE = "impossible-value"
    BRACES = "braces"
    REDACTED = "redacted-message"
    DEPRECATED = "deprecated-operator"
    BEST_EFFORT = "best-effort"
    SCOPE = "wrong-scope"
    TENANT_WRITES = "tenant-writes"
    IMAGES = "image-verification"
    UNREACHED = "never-matches"
    FOREGONE = "same-answer"
    DELETES = "refuses-deletes"
    EXCEPTION = "exception"


class Mistake(NamedTuple):
    topic: Topic
    path: FieldPath
    message: str
    rule: str = ""

    def __str__(self) -> str:
        return f"{dotted(self.path)}: {self.message}"


class NotebookFull(Exception):
    """Each warning costs a search for the near spelling, so a document gets only so many, and only so much work."""


class Notebook:
    def __init__(self, catalog: KindCatalog) -> None:
        self.catalog = catalog
        self.mistakes: list[Mistake] = []
        self.rule = ""
        self.unexplored: set[tuple[str, str]] = set()
        """The group and plural of each matched resource whose fields the catalog lacks."""
        self._attempts = 0
        self._steps = 0

    def spend(self, steps: int) -> None:
        """For work that grows faster than the document. A tenant's policy is examined inside the webhook."""
        self._steps += steps
        if self._steps > _MOST_STEPS:
            raise NotebookFull

    def warn(self, topic: Topic, field: Field, message: str) -> None:
        mistake = Mistake(topic, field.path, message, self.rule)
        if mistake not in self.mistakes:
            self.mistakes.append(mistake)
        self._attempts += 1
        if self._attempts >= MOST_WARNINGS:
            raise NotebookFull

    def member(self, place: Place, name: str, field: Field, advice: str = "") -> Place:
        """The place of a field that the policy names. `advice` says how to write a key that has dots or slashes."""
        if STAND_IN in name:
            return place.any_member()
        found = place.field(name)
        if found is None:
            self.warn(Topic.FIELD, field, _why_absent(place, name, advice))
        return found or UNKNOWN

    def item(self, place: Place, field: Field) -> Place:
        """The place of an item, where the policy takes the value for a list."""
        found = place.item()
        if found is None:
            self.warn(Topic.FIELD, field, f"{place.label} is {described(place)}, not a list")
        return found or UNKNOWN

    def compare(self, place: Place, words: Iterable[object], field: Field) -> None:
        """Warns about each word that the value, if it is one of a fixed set, can never be."""
        choices = [choice for each in place.parts("enum") for choice in each]
        if not choices or place.forms - {"enum", "literal"}:
            return
        possible = {"", *choices, *place.parts("literal")}
        for word in words:
            if type(word) is str and word not in possible and not (has_wildcard(word) or STAND_IN in word):
                hint = near(word, choices) or f"; it is one of {', '.join(dict.fromkeys(filter(None, choices)))}"
                self.warn(Topic.VALUE, field, f"{place.label} is never {quoted(word)}{hint}")


def quoted(name: str) -> str:
    return f'"{name[:_LONGEST_NAME]}{"..." if len(name) > _LONGEST_NAME else ""}"'


def near(name: str, known: Iterable[str]) -> str:
    """`suggestion`, which here also completes a name that is cut short."""
    if not 0 < len(name) <= _LONGEST_NAME:
        return ""
    names = list(known)
    whole = [each for each in names if each.startswith(name)]
    return suggestion(name, names) or (suggestion(whole[0], whole) if len(whole) == 1 else "")


def described(place: Place) -> str:
    if reasons := place.parts("null"):
        return f"null {reasons[0]}"
    forms = place.forms - {"literal"} or {"string"}
    return " or ".join(sorted({_FORM_NAMES.get(form, f"a {form}") for form in forms}))


def _why_absent(place: Place, name: str, advice: str) -> str:
    if "fields" in place.forms:
        names = place.field_names()
        if name == "namespace" and "generateName" in names:
            return f'{place.label} has no field "namespace", since the kind is cluster-scoped; did you mean "name"?'
        same_letters = [each for each in names if each.lower() == name.lower()]
        elsewhere = "" if same_letters else next(place.paths_to(name), "")
        hint = f"; there is one at {elsewhere}" if elsewhere else near(name, names)
        if elsewhere and f"{name}s" in names:
            hint = near(name, names)
        return f"{place.label} has no field {quoted(name)}{hint}"
    hint = "; its items have one" if (item := place.item()) and name in item.field_names() else ""
    if advice and any(part in place.label for part in (".labels.", ".annotations.", ".nodeSelector.", ".data.")):
        hint = f"; {advice}"
    return f"{place.label} is {described(place)}, so it has no field {quoted(name)}{hint}"
