"""How `apply` shows what rules want written."""

from collections.abc import Iterator
from typing import NamedTuple

from proxy.documents.files import dump_yaml
from proxy.model.writes import ObjectId
from proxy.offline.evaluator import Evaluation
from proxy.values.json import Json, text_at


class PlannedWrite(NamedTuple):
    heading: str
    value: Json = None
    """None for a deletion."""
    suffix: str = ""
    """Of the file that it goes to in a folder."""

    def manifest(self, *, from_cluster: bool) -> str:
        """Nobody has asked to see a Secret that was read from a cluster."""
        is_hidden = from_cluster and text_at(self.value, "kind") == "Secret"
        return "" if self.value is None or is_hidden else f"---\n{dump_yaml(self.value)}"


def planned_writes(evaluation: Evaluation) -> Iterator[PlannedWrite]:
    trigger = evaluation.subject.identity
    for rule, outcome, _ in evaluation.results:
        if (wanted := outcome.wanted) is None:
            continue
        by = "/".join(filter(None, (rule.policy.key, rule.name)))
        for each in wanted.objects:
            yield PlannedWrite(f"{by} generates {ObjectId.of(each.value)} for {trigger}", each.value, "generated")
        for change in wanted.changes:
            yield PlannedWrite(f"{by} changes {ObjectId.of(change.stored)} for {trigger}", change.changed, "mutated")
        for path in wanted.missing:
            name = "/".join(filter(None, (path.resource, path.namespace, path.name)))
            yield PlannedWrite(f"{by} needs {name} for {trigger}, and it does not exist")
        if wanted.deletes:
            yield PlannedWrite(f"{by} deletes {trigger}")
