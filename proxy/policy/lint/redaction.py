"""Which of a rule's variables hold fetched data, and so print as [redacted]."""

from collections.abc import Iterable, Mapping

from proxy.documents.fields import Field
from proxy.model.taint import REDACTED
from proxy.policy.lint.notebook import Notebook, Topic
from proxy.policy.lookups.access import REVEAL
from proxy.values.json import text_at

Origins = Mapping[str, str]
"""For each variable that is hidden, the name that `reveal` would have to list."""


def revealed_names(document: Field) -> frozenset[str]:
    return frozenset(map(str.strip, text_at(document.value, "metadata", "annotations", REVEAL).split(",")))


def origin_of(names_read: Iterable[str], hidden: Origins) -> str:
    """Redaction follows reads, so a value is hidden if anything that was read for it is."""
    return min((hidden[name] for name in names_read if name in hidden), default="")


def warn_if_hidden(notebook: Notebook, message: Field, origin: str) -> None:
    if origin:
        text = f'what is computed from the fetched "{origin}" prints as {REDACTED}'
        notebook.warn(Topic.REDACTED, message, f'{text}; to show it, annotate the policy with "{REVEAL}: {origin}"')
