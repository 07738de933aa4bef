"""What `migrate` finds."""

from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

from proxy.values.json import Json


class ReportSection(StrEnum):
    """Each value is a heading of the report, in its order."""

    NOT_RUN = "Rules that do not run"
    REDACTED = "Messages that become [redacted]"
    RIGHTS = "Missing rights"
    EXCEPTIONS = "Exceptions"
    OWN_NAMESPACE = "Kyverno's own namespace"
    EXCLUSIONS = "Exclusions"
    BACKGROUND = "Background work"
    SETTINGS = "Other settings"


class Divergence(NamedTuple):
    section: ReportSection
    text: str
    settle_first: bool = False
    """Whether a verdict would change, or a step fail, unless the operator acts."""


class SwitchStep(NamedTuple):
    title: str
    explanation: str
    commands: list[str]
    way_back: list[str]
    """Empty where there is nothing to undo."""


@dataclass
class MigrationPlan:
    differences: list[Divergence] = field(default_factory=list)
    values: Json = field(default_factory=dict)
    """For our chart."""
    while_kyverno_stays: Json = field(default_factory=dict)
    """The entries under `exclude` that are there for Kyverno's own objects, and end with it."""
    steps: list[SwitchStep] = field(default_factory=list)

    def note(self, section: ReportSection, text: str, *, settle_first: bool = False) -> None:
        if (difference := Divergence(section, text, settle_first)) not in self.differences:
            self.differences.append(difference)

    def set(self, path: str, value: Json) -> None:
        holder, key = self._place(path)
        holder[key] = value

    def add(self, path: str, item: Json) -> None:
        """To the list at a dotted path of the values."""
        holder, key = self._place(path)
        if item not in holder.setdefault(key, []):
            holder[key].append(item)

    def _place(self, path: str) -> tuple[Json, str]:
        *parents, key = path.split(".")
        holder = self.values
        for parent in parents:
            holder = holder.setdefault(parent, {})
        return holder, key
