"""Applying what a mutation's expression gives."""

from typing import Final

from proxy.lang.cel.overloads import Library
from proxy.model.build_budget import build
from proxy.model.errors import EvaluationError
from proxy.model.scope import Scope
from proxy.rules.patch.json_patch import FailedTest, apply_patch, escape
from proxy.values.json import Json, text_at, type_name

PATCH_FUNCTIONS: Final = Library()


@PATCH_FUNCTIONS.define("jsonpatch.escapeKey", str, returns=str, scoped=True)
def _escape_key(scope: Scope, key: str) -> str:
    build(scope, 2 * len(key))
    return escape(key)


def apply_operations(document: Json, operations: Json, template: tuple[str, ...]) -> Json:
    """As in Kubernetes, a failed `test` leaves the document as it is. Paths under /spec move into the template."""
    if type(operations) is not list:
        raise EvaluationError("expected a list of JSONPatch", f"found {type_name(operations)}")
    if template:
        operations = [_moved(operation, template) for operation in operations]
    try:
        return apply_patch(document, operations, api_server=True)
    except FailedTest:
        return document


def _moved(operation: Json, template: tuple[str, ...]) -> Json:
    if type(operation) is not dict:
        return operation
    moved = dict(operation)
    for member in ("path", "from"):
        if f"{text_at(operation, member)}/".startswith("/spec/"):
            moved[member] = "/".join(("", *template)) + operation[member]
    return moved
