"""The two mutating webhooks that tend the note of `engine/reinvocation.py`. Only an object with a note reaches them."""

from collections.abc import Callable
from typing import Final

from proxy.engine.reinvocation import BEGIN_PATH, DRY_RUN_PATH, NOTE_FIELD, NOTE_PREFIX
from proxy.values.data import Json, list_at

# The API server calls webhooks in their order, and we sort them by name, so these come first and last.
_BEGIN: Final = "mutate.begin.admission-proxy"
_DRY_RUN: Final = "mutate.tidy-dry-run.admission-proxy"

_HAS_NOTE: Final = {
    "name": "has-note",
    "expression": f"object != null && has(object.metadata) && has(object.metadata.{NOTE_FIELD})"
    f" && object.metadata.{NOTE_FIELD}.startsWith('{NOTE_PREFIX}')",
}
_IS_DRY_RUN: Final = {"name": "dry-run", "expression": "has(request.dryRun) && request.dryRun"}


def note_hooks(mutating: list[Json], new_hook: Callable[[str, str], Json], *, shadow: bool) -> list[Json]:
    """`new_hook` takes a name and a path."""
    if not mutating:
        return []
    rules = {str(rule): rule for hook in mutating for rule in hook["rules"]}
    shared = {"reinvocationPolicy": "Never", "rules": list(rules.values())}
    begin = new_hook(_BEGIN, f"/mutate{BEGIN_PATH}") | shared | {"matchConditions": [_HAS_NOTE]}
    if shadow:
        return [begin]
    tidy = new_hook(_DRY_RUN, f"/mutate{DRY_RUN_PATH}") | shared | {"matchConditions": [_IS_DRY_RUN, _HAS_NOTE]}
    return [begin | {"failurePolicy": "Fail"}, tidy]


def clears_notes(configuration: Json) -> bool:
    """Whether a requester's own note is taken away before our mutations. The webhooks of release 0.1.0 do not."""
    hooks = list_at(configuration, "webhooks")
    return not hooks or hooks[0]["name"] == _BEGIN
