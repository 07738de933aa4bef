"""A classic rule's `match` and `exclude`, where together they can select nothing."""

import re
from collections.abc import Sequence
from typing import Final

from proxy.documents.fields import Field
from proxy.policy.lint.kinds import KindCheck
from proxy.policy.lint.notebook import Notebook, Topic, quoted
from proxy.values.wildcard import matches

_NAMESPACE_PATTERN: Final = re.compile(r"[a-z0-9*?-]*")


def descriptions(selection: Field) -> Sequence[Field]:
    """Each `resources` map of a `match` or an `exclude`."""
    filters = [*selection["any"], *selection["all"]] or [selection]
    return [each["resources"] for each in filters]


def check_selection(notebook: Notebook, kinds: KindCheck, rule: Field) -> None:
    for description in (*descriptions(rule["match"]), *descriptions(rule["exclude"])):
        _check_namespaces(notebook, kinds, description)
    _check_shared_kind(notebook, kinds, rule["match"]["all"])
    _check_something_is_left(notebook, rule)


def _check_namespaces(notebook: Notebook, kinds: KindCheck, description: Field) -> None:
    namespaces = description["namespaces"]
    for name in namespaces:
        if not _NAMESPACE_PATTERN.fullmatch(name.text()):
            advice = "give each name as an item of its own, with only * and ? as wildcards"
            notebook.warn(Topic.UNREACHED, name, f"no namespace can be called {quoted(name.text())}; {advice}")
    # A Namespace is matched by its own name, and other cluster-scoped objects by the empty one.
    if namespaces.value and not any(matches(pattern, "") for pattern in namespaces.texts()):
        found = kinds.selected_by(description["kinds"])
        if found and not any(each.namespaced or each.kind == "Namespace" for each in found):
            message = f"{found[0].kind} is cluster-scoped, so it is in none of these namespaces"
            notebook.warn(Topic.UNREACHED, namespaces, message)


def _check_shared_kind(notebook: Notebook, kinds: KindCheck, entries: Field) -> None:
    named = [{each.kind for each in kinds.selected_by(entry["resources"]["kinds"])} for entry in entries]
    known = list(filter(None, named))
    if len(known) > 1 and not set.intersection(*known):
        notebook.warn(Topic.UNREACHED, entries, "no object has a kind of every entry of `all`; did you mean `any`?")


def _check_something_is_left(notebook: Notebook, rule: Field) -> None:
    selected = [each["kinds"].texts() for each in descriptions(rule["match"])]
    wanted = {kind for each in selected for kind in each}
    for entry in rule["exclude"]["any"] if all(selected) else ():
        given = [key for holder in (entry, entry["resources"]) for key, value in holder.mapping().items() if value]
        if given == ["resources", "kinds"] and wanted <= {*entry["resources"]["kinds"].texts()}:
            message = "this entry by itself excludes all that the rule matches, since one entry of `any` is enough"
            notebook.warn(Topic.UNREACHED, entry, message)
