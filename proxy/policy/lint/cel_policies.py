"""The mistakes of the kinds that are written in CEL, and of a classic rule's `validate.cel`."""

import re
from collections.abc import Collection
from typing import Final

from proxy.documents.fields import Field
from proxy.model.request import OPERATIONS
from proxy.policy.lint.cel_types import CelTypes
from proxy.policy.lint.foregone import check_image_pattern
from proxy.policy.lint.kinds import KindCheck, matched
from proxy.policy.lint.notebook import Notebook, Topic
from proxy.policy.lint.redaction import origin_of, revealed_names, warn_if_hidden
from proxy.policy.lint.request_types import request_of, unless_only
from proxy.schemas.place import UNKNOWN, Place

_FETCHING: Final = frozenset({"resource", "http", "globalContext"})
_SHOWN: Final = ("messageExpression", "valueExpression")
_PLACEHOLDER: Final = re.compile(r"\{\{\s*(?:request|object|variables)\.")


def check_cel_policy(notebook: Notebook, kinds: KindCheck, document: Field) -> None:
    spec = document["spec"]
    rules = list(spec["matchConstraints"]["resourceRules"])
    targets = spec["targetMatchConstraints"]
    places = [kinds.resource_rule(rule) for rule in (*rules, *targets["resourceRules"])]
    for rule in spec["matchConstraints"]["excludeResourceRules"]:
        kinds.resource_rule(rule)
    for reference in spec["matchImageReferences"]:
        check_image_pattern(notebook, reference["glob"])
    is_untyped = spec["evaluation"]["mode"].text() == "JSON" or targets["expression"]
    # A policy that acts after the request sees the stored object, whatever the operation was.
    is_admission = bool(spec["validations"])
    operations = [each for rule in rules for each in rule["operations"].texts()] if is_admission else OPERATIONS
    check = CelCheck(notebook, UNKNOWN if is_untyped else matched(places), operations, revealed_names(document))
    check.check(spec)


class CelCheck:
    def __init__(
        self, notebook: Notebook, objects: Place, operations: Collection[str], revealed: Collection[str]
    ) -> None:
        self._notebook = notebook
        self._objects = objects
        self._revealed = revealed
        new = unless_only("DELETE", operations, objects, "object")
        old = unless_only("CREATE", operations, objects, "oldObject")
        self._names = {
            "object": new,
            "oldObject": old,
            "request": request_of(notebook.catalog, new, old),
            "namespaceObject": notebook.catalog.place("core.v1.Namespace", "namespaceObject"),
        }
        self._hidden: dict[str, str] = {}

    def check(self, holder: Field) -> None:
        """Every expression in a map that may have `variables`."""
        for variable in holder["variables"]:
            name, types = variable["name"].text(), CelTypes(self._notebook, variable["expression"], self._objects)
            self._names[f"variables.{name}"] = types.follow(self._names)
            origin = name if types.names_read & _FETCHING else origin_of(types.names_read, self._hidden)
            if origin and name not in self._revealed:
                self._hidden[f"variables.{name}"] = origin
        for key in holder.mapping():
            if key != "variables":
                self.check_expressions(holder[key])

    def check_expressions(self, field: Field) -> None:
        key = field.path[-1]
        if type(field.value) in (list, dict):
            for inner in field if type(field.value) is list else map(field.__getitem__, field.value):
                self.check_expressions(inner)
        elif type(field.value) is str and key in ("expression", *_SHOWN):
            types = CelTypes(self._notebook, field, self._objects)
            types.follow(self._names)
            if key in _SHOWN:
                warn_if_hidden(self._notebook, field, origin_of(types.names_read, self._hidden))
        elif type(field.value) is str and key == "message" and _PLACEHOLDER.search(field.value):
            self._notebook.warn(Topic.BRACES, field, "{{ }} is printed as it stands here; use messageExpression")
