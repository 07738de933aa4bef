"""Conditions on what attestations say."""

from collections.abc import Mapping, Sequence
from dataclasses import fields
from functools import partial
from typing import NamedTuple

from proxy.documents.fields import Field
from proxy.lang.template.placeholders import compile_message
from proxy.lang.template.variables import Names
from proxy.model.errors import EvaluationError, ImageDenied, LookupFailed
from proxy.model.scope import Reader, Scope, Test
from proxy.model.taint import error_text
from proxy.policy.images.references import Reference
from proxy.rules.conditions.compiler import Conditions
from proxy.values.json import MISSING, Json, dig


class Predicate(NamedTuple):
    value: Json
    marks: int


def image_variable(reference: Reference, digest: str) -> Json:
    image = reference.image
    parts = {name: getattr(image, name) for name in ("registry", "name", "path", "tag", "reference")}
    return parts | {"digest": digest, "referenceWithTag": image.reference_with_tag}


class StatementConditions:
    """Within them, each of the given values is a variable, unless the rule has a context entry of its name."""

    def __init__(self, groups: Sequence[Field], message: Field, names: Names, *, admits: bool = False) -> None:
        """`admits` says that an image passes if they hold, as with `require`."""
        names = _StatementNames(**{each.name: getattr(names, each.name) for each in fields(names)}).opened()
        self._groups = [
            (each := Conditions(group, names, excuses=admits), each.compile(True, False)) for group in groups
        ]
        self._message = compile_message(message, names)

    def require(self, scope: Scope, statement: Json, image: Json, marks: int) -> None:
        predicate = dig(statement, "predicate")
        if self._groups and type(predicate) is not dict:
            raise ImageDenied("the attestation has no predicate")
        for group, hold in self._groups:
            if not _holds(hold, scope, predicate, image, marks):
                raise ImageDenied("; ".join(["attestation checks failed", *group.reasons(scope, False)]))

    def forbid(self, scope: Scope, predicates: Mapping[str, Predicate], image: Json) -> None:
        values: dict[str, Json] = {}
        marks = 0
        for name, predicate in predicates.items():
            values[name], marks = predicate.value, marks | predicate.marks
        for group, hold in self._groups:
            if _holds(hold, scope, values, image, marks):
                reasons = filter(None, [self._message(scope), *group.reasons(scope, True)])
                raise ImageDenied(f"validation in verifyImages failed: {'; '.join(reasons) or 'denied'}")


class _StatementNames(Names):
    __slots__ = ()

    def reader(self, path: tuple[str, ...]) -> tuple[Reader, int]:
        usual, steps = Names.reader(self, path)
        if not path or path[0] == "request" or path[0] in self.entries:
            return usual, steps
        return partial(_value, path[0], usual), 1


def _value(name: str, otherwise: Reader, scope: Scope) -> Json:
    (values, image), marks = scope.run.entries[_values]
    if name not in values:
        return image if name == "image" else otherwise(scope)
    scope.run.mark(marks)
    return values[name]


def _values(_: Scope) -> Json:
    """The key under which a run keeps the values that are being judged."""
    return MISSING


def _holds(hold: Test, scope: Scope, values: Json, image: Json, marks: int) -> bool:
    """A statement that lacks what a condition reads has not met it."""
    scope.run.keep_entry(_values, (values, image), marks)
    try:
        return hold(scope)
    except LookupFailed:
        raise
    except EvaluationError as error:
        raise ImageDenied(f"attestation checks failed: {error_text(error, scope.run.taint)}") from None
