"""How to recognise a refused object again, also when its controller has replaced it with one of another name."""

import re
from enum import Enum, auto
from typing import Final, NamedTuple

from proxy.impact.attempt import Attempt
from proxy.review.partial import Gap
from proxy.values.json import text_at
from proxy.values.kubernetes.owners import ObjectName, controller_of, deployment_of

_REPLACED_KINDS: Final = ("Pod", "ReplicaSet", "Job")
_SCHEDULED_JOB: Final = re.compile(r"([-.a-z0-9]+)-[0-9]+")
_WORD: Final = re.compile(r"[A-Za-z0-9][-.A-Za-z0-9]*")


class KnownBy(Enum):
    NAME = auto()
    GENERATE_NAME = auto()
    CONTROLLER = auto()
    DEPLOYMENT = auto()
    """A Pod, whose ReplicaSet changes with each rollout."""
    CRON_JOB = auto()
    """A Pod, whose Job changes with each run."""


class Violator(NamedTuple):
    group: str
    kind: str
    operations: tuple[str, ...]
    known_by: KnownBy
    name: str
    """The object's own, or that of what it is known by."""
    controller_kind: str = ""


def violator_of(attempt: Attempt, workload: ObjectName) -> Violator | None:
    """None for an attempt that no narrow exception can describe."""
    request, value = attempt.request, attempt.subject
    group, kind, namespace = request["kind"]["group"], request["kind"]["kind"], text_at(value, "metadata", "namespace")
    is_deletion = request["operation"] == "DELETE"
    if request.get("subResource") or (Gap.OLD_OBJECT if is_deletion else Gap.OBJECT) in attempt.gaps:
        return None
    # These three go into a `match`, which has no way to escape a wildcard. The API server allows none in them.
    if not all(_WORD.fullmatch(word) for word in (group or "core", kind, namespace or "none")):
        return None
    operations = ("DELETE",) if is_deletion else ("CREATE", "UPDATE")
    controller = controller_of(value)
    if controller is not None and kind in _REPLACED_KINDS:
        if deployment := deployment_of(controller, value):
            return Violator(group, kind, operations, KnownBy.DEPLOYMENT, deployment.name)
        scheduled = _SCHEDULED_JOB.fullmatch(controller.name)
        if scheduled and controller.kind == "Job" and workload == ObjectName("CronJob", scheduled[1]):
            return Violator(group, kind, operations, KnownBy.CRON_JOB, workload.name)
        return Violator(group, kind, operations, KnownBy.CONTROLLER, controller.name, controller.kind)
    # A name that the API server made up will not be asked for again.
    asked = attempt.sent or value
    if not text_at(asked, "metadata", "name") and (prefix := text_at(asked, "metadata", "generateName")):
        return Violator(group, kind, operations, KnownBy.GENERATE_NAME, prefix)
    name = text_at(value, "metadata", "name")
    return Violator(group, kind, operations, KnownBy.NAME, name) if name else None
