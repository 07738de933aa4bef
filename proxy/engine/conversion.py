"""The rules that run when the API server sends one write in several versions."""

from collections.abc import Iterable, Sequence

from proxy.engine.step import Step
from proxy.engine.subresource_steps import follows_into
from proxy.model.request import Shape
from proxy.model.rule import Rule


def steps_of_call(steps: Sequence[Step], shape: Shape, asked: str, calls: Iterable[str]) -> list[Step]:
    """One request may bring a call in each of several versions. A rule runs in one: as it was made, or the first."""
    before = [shape._replace(version=each) for each in calls if each == asked or each < shape.version]
    return [step for step in steps if not any(_takes(step.rule, each) for each in before)]


def _takes(rule: Rule, shape: Shape) -> bool:
    return rule.match.covers(shape) or follows_into(rule, shape)
