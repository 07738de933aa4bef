"""Applying what a mutation's expression gives."""

from typing import Final

from proxy.lang.cel.budget import build
from proxy.lang.cel.overloads import Library
from proxy.model.errors import EvaluationError
from proxy.model.scope import Scope
from proxy.rules.json_patch import FailedTest, apply_patch, escape
from proxy.values.data import Json, text_at, type_name

PATCH_FUNCTIONS: Final = Library()


@PATCH_FUNCTIONS.define("jsonpatch.escapeKey", str, returns=str, scoped=True)
def _escape_key(scope: Scope, key: str) -> str:
    build(scope, 2 * len(key))
    return escape(key)


def apply_operations(document: Json, operations: Json, template: tuple[str, ...]) -> Json:
    """As in Kubernetes, a failed `test` leaves the document as it is. Paths under /spec move into the template."""
    if type(operations) is not list:
        raise EvaluationError("expected a list of JSONPatch", f"found {type_name(operations)}")
    try:
        return apply_patch(document, [_adjusted(operation, template) for operation in operations])
    except FailedTest:
        return document


def _adjusted(operation: Json, template: tuple[str, ...]) -> Json:
    if type(operation) is not dict:
        return operation
    adjusted = dict(operation)
    for member in ("path", "from"):
        if template and f"{text_at(operation, member)}/".startswith("/spec/"):
            adjusted[member] = "/".join(("", *template)) + operation[member]
    # Kubernetes lets `replace` set a key that a map lacks.
    key = text_at(operation, "path").rpartition("/")[2]
    if operation.get("op") == "replace" and key and not key.isdigit() and key != "-":
        adjusted["op"] = "add"
    return adjusted
