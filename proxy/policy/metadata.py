"""What the compilers of all policy kinds share."""

from collections.abc import Callable, Collection, Mapping
from typing import Final

from proxy.documents.fields import Fault, Field, FieldError, Problem
from proxy.model.errors import Abort, origin_of
from proxy.model.rule import Body, Policy, PolicyException
from proxy.model.scope import Scope
from proxy.policy.options import CompileOptions
from proxy.values.go.duration import parse_duration
from proxy.values.json import Json, text_at
from proxy.values.suggest import suggestion

_PREFIX: Final = "admission-proxy/"
MAX_DELETES: Final = _PREFIX + "max-deletes"
_POLICY_ANNOTATIONS: Final = (
    MAX_DELETES,
    *(_PREFIX + name for name in ("timeout", "rule-timeouts", "cache", "reveal")),
)
EXPIRES: Final = _PREFIX + "expires"
TOO_DEEP: Final = _PREFIX + "too-deep"
"""A top-level key that marks what is left of a stored object whose deep parts had to be cut."""
_TOO_DEEP_PROBLEM: Final = Problem(Fault.INVALID, (), "the document is nested too deeply to compile")


def identity(document: Json, options: CompileOptions, *, namespaced: bool) -> tuple[str, str]:
    """The name and namespace of a document. Without a namespace it gets the one that kubectl would give it."""
    metadata = Field(document)["metadata"].required()
    metadata["annotations"].mapping()
    namespace = (metadata["namespace"].text() or options.sidecar_namespace or "default") if namespaced else ""
    return metadata["name"].required().text(), namespace


def new_policy(document: Json, options: CompileOptions, *, namespaced: bool) -> Policy:
    """A policy with no rules yet. Raises FieldError if it has no name."""
    name, namespace = identity(document, options, namespaced=namespaced)
    return Policy(document["kind"], name, namespace, document, offline=options.offline)


def check_whole(document: Json) -> None:
    if TOO_DEEP in document:
        raise Field(document).error(_TOO_DEEP_PROBLEM.message)


def check_envelope(document: Json, known_annotations: Collection[str] = _POLICY_ANNOTATIONS) -> None:
    check_whole(document)
    root = Field(document).only("apiVersion", "kind", "metadata", "spec", "status")
    annotations = root["metadata"]["annotations"]
    for key in annotations.mapping():
        if key.startswith(_PREFIX) and key not in known_annotations:
            raise annotations[key].error(f'unknown annotation "{key}"{suggestion(key, known_annotations)}')
    if MAX_DELETES in annotations.mapping() and not max_deletes_of(annotations.mapping()):
        raise annotations[MAX_DELETES].error('expected a count above zero, such as "500"')


def max_deletes_of(annotations: Mapping[str, Json]) -> int:
    """The policy's own budget of deletes, or 0."""
    text = text_at(annotations, MAX_DELETES)
    return int(text) if text.isdecimal() and len(text) < 10 else 0


def rule_timeouts(policy: Policy, rules: Collection[str], default: float) -> dict[str, float]:
    """The deadline of each named rule, in seconds. Raises FieldError."""
    annotations = Field(policy.document)["metadata"]["annotations"]
    if shared := annotations[_PREFIX + "timeout"]:
        default = _seconds(shared, shared.text())
    timeouts = dict.fromkeys(rules, default)
    named = annotations[_PREFIX + "rule-timeouts"]
    for item in filter(str.strip, named.text().split(",")):
        name, _, duration = (part.strip() for part in item.rpartition("="))
        if name not in timeouts:
            raise named.error(f'"{item.strip()}" names no rule of this policy{suggestion(name, rules)}')
        timeouts[name] = _seconds(named, duration)
    return timeouts


def _seconds(field: Field, text: str) -> float:
    nanoseconds = parse_duration(text.strip())
    if nanoseconds is None or nanoseconds <= 0:
        raise field.error(f'"{text}" is not a duration above zero, such as "500ms"')
    return nanoseconds / 1e9


def problem_of(error: Exception) -> Problem:
    """A fault of ours counts as a mistake in the part that tripped it, so that it does not end enforcement."""
    if isinstance(error, FieldError):
        return error.problem
    if isinstance(error, RecursionError):
        return _TOO_DEEP_PROBLEM
    return Problem(Fault.INVALID, (), f"internal error while compiling ({origin_of(error)})")


def broken_body(problem: Problem) -> Body:
    """A rule that cannot run is an error for the requests that it matches."""

    def run(_: Scope) -> None:
        raise Abort(f"the rule cannot run ({problem.fault}): {problem}")

    return run


def new_exception(
    document: Json, options: CompileOptions, fill: Callable[[PolicyException, Field, CompileOptions], None]
) -> PolicyException:
    """`fill` reads the spec. An exception with a problem excuses nothing."""
    name, namespace = identity(document, options, namespaced=True)
    exception = PolicyException(name, namespace, document, covers=lambda _: False, applies=lambda _: False)
    try:
        check_envelope(document, (EXPIRES,))
        exception.expires = expiry(document)
        fill(exception, Field(document)["spec"].required(), options)
    except FieldError as error:
        exception.problems.append(error.problem)
    return exception


def expiry(document: Json) -> float:
    """When an exception stops counting, in seconds since the epoch. Raises FieldError."""
    fields = Field(document)["metadata"]["annotations"][EXPIRES], Field(document)["spec"]["expiresAt"]
    return min((_moment(field) for field in fields if field), default=float("inf"))


def _moment(field: Field) -> float:
    from datetime import datetime

    try:
        moment = datetime.fromisoformat(field.text().strip().upper())
    except ValueError:
        moment = None
    if moment is None or moment.tzinfo is None:
        raise field.error(f'"{field.value}" is not an RFC 3339 time, such as "2027-06-01T00:00:00Z"')
    return moment.timestamp()
