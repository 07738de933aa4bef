"""The mutating webhooks that tend the note of `review/reinvocation.py`. Only an object with a note reaches them."""

from collections.abc import Callable, Sequence
from typing import Final

from proxy.control.webhooks.coverage import Filter
from proxy.control.webhooks.layout import PlannedWebhook, write_rules
from proxy.review.notes import NOTE_FIELD, NOTE_PREFIX
from proxy.review.reinvocation import BEGIN_PATH, DRY_RUN_PATH
from proxy.values.json import Json, list_at

# The API server calls webhooks in their order, and we sort them by name, so these come first and last.
_BEGIN: Final = "mutate.begin.admission-proxy"
_BEGIN_BY_NAME: Final = "mutate.begin.by-name.admission-proxy"
_DRY_RUN: Final = "mutate.tidy-dry-run.admission-proxy"

_HAS_NOTE: Final = {
    "name": "has-note",
    "expression": f"object != null && has(object.metadata) && has(object.metadata.{NOTE_FIELD})"
    f" && object.metadata.{NOTE_FIELD}.startsWith('{NOTE_PREFIX}')",
}
_IS_DRY_RUN: Final = {"name": "dry-run", "expression": "has(request.dryRun) && request.dryRun"}


def note_hooks(
    mutating: Sequence[PlannedWebhook], new_hook: Callable[[str, str], Json], *, shadow: bool, leaves_notes: bool
) -> list[Json]:
    """`new_hook` takes a name and a path.

    For each webhook with a match condition, the API server converts the whole object in both rounds of mutation. So a
    dry run is tidied only while some rule `leaves_notes`. A forged note is always removed, since a replica may load
    such a rule before the webhooks change.
    """
    if not mutating:
        return []
    entries = {entry for hook in mutating for entry in hook.entries}
    shared = {"reinvocationPolicy": "Never", "rules": write_rules(entries, "*")}
    begin = new_hook(_BEGIN, f"/mutate{BEGIN_PATH}") | shared | {"matchConditions": [_HAS_NOTE]}
    if shadow:
        return [begin]
    begin["failurePolicy"] = "Fail"
    tidy = new_hook(_DRY_RUN, f"/mutate{DRY_RUN_PATH}") | shared | {"matchConditions": [_IS_DRY_RUN, _HAS_NOTE]}
    # A custom resource called `namespaces` could pass the selector by its own labels, and so keep a forged note.
    posing = [entry for entry in entries if entry.channel.filter is Filter.BY_NAME and entry.write.group]
    by_name = {"name": _BEGIN_BY_NAME, "namespaceSelector": {}, "rules": write_rules(posing, "*")}
    return [begin, *([tidy] if leaves_notes else []), *([begin | by_name] if posing else [])]


def clears_notes(configuration: Json) -> bool:
    """Whether a requester's own note is taken away before our mutations. The webhooks of release 0.1.0 do not."""
    hooks = list_at(configuration, "webhooks")
    return not hooks or hooks[0]["name"] == _BEGIN
