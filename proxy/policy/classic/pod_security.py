"""`validate.podSecurity`."""

import re
from collections.abc import Callable
from functools import partial
from itertools import groupby
from typing import Final, NamedTuple

from proxy.documents.fields import Field
from proxy.model.errors import EvaluationError
from proxy.model.result import PASS, Outcome, Status
from proxy.model.rule import Body
from proxy.model.scope import Scope
from proxy.policy.environment import Environment
from proxy.rules.pod_security.controls import LATEST, LEVELS, Finding, Standard
from proxy.rules.pod_security.exclusions import compile_exclusions, unexcused
from proxy.rules.pod_security.pod import TEMPLATES, MalformedPod, PodViolation
from proxy.values.go.format import go_sprint
from proxy.values.json import MISSING, dig


class PodFindings(NamedTuple):
    path: tuple[str, ...]
    """Where the object keeps its Pod."""
    refused: list[Finding]
    """What the rule does not exclude."""
    left: list[Finding]
    """What no exception excuses either."""


class PodSecurity:
    def __init__(self, field: Field, *, explain: bool, for_reports: bool = False) -> None:
        field.only("level", "version", "exclude")
        level = field["level"].required().choice(*LEVELS)
        version = field["version"].text() or "latest"
        self._name = f"{level}:{version}"
        self._standard = Standard(level, _minor(version, field["version"]))
        self._exclusions = compile_exclusions(field["exclude"])
        self._explain = explain
        self._properties: Callable[[list[Finding], list[Finding]], dict[str, str]] | None = None
        if for_reports:
            from proxy.policy.classic.report_properties import pod_security_properties

            self._properties = partial(pod_security_properties, level, version)

    def run(self, scope: Scope) -> Outcome | None:
        if scope.request.operation == "DELETE":
            return None
        try:
            judged = self.judge(scope)
        except MalformedPod as error:
            return self._fail(scope, f"the Pod is malformed: {error}")
        if judged.left:
            failure = self._fail(scope, _details(judged.left, "".join(f"{key}." for key in judged.path)))
            if self._properties is None:
                return failure
            return failure._replace(properties=self._properties(judged.refused, judged.left))
        return Outcome(Status.SKIP, "rule is skipped due to policy exceptions") if judged.refused else PASS

    def judge(self, scope: Scope) -> PodFindings:
        """Raises MalformedPod."""
        path = _template_path(scope)
        found, pod = self._standard.findings(path, scope)
        if pod is None or not found:
            return _COMPLIANT
        refused = unexcused(found, self._exclusions, pod) if self._exclusions else found
        excepted = [item for spec in scope.run.exceptions for item in compile_exclusions(Field(spec)["podSecurity"])]
        left = unexcused(refused, excepted, pod) if excepted else refused
        if self._explain:
            _trace(scope, found, refused, left)
        return PodFindings(path, refused, left)

    def _fail(self, scope: Scope, details: str) -> Outcome:
        verdict = f'It violates PodSecurity "{self._name}"'
        return Outcome(Status.FAIL, f"Validation rule '{scope.rule.name}' failed. {verdict}: {details}")


_COMPLIANT: Final = PodFindings((), [], [])


def compile_pod_security(pod_security: Field, env: Environment) -> Body:
    return PodSecurity(pod_security, explain=env.names.explain, for_reports=env.options.for_reports).run


def _minor(version: str, field: Field) -> int:
    if version == "latest":
        return LATEST
    parsed = re.fullmatch(r"v1\.(0|[1-9][0-9]{0,3})", version)
    if parsed is None:
        raise field.error(f'"{version}" is neither "latest" nor of the form "v1.{LATEST}"')
    return int(parsed[1])


def _template_path(scope: Scope) -> tuple[str, ...]:
    path = TEMPLATES.get(scope.request.kind)
    if path is not None and type(scope.object) is dict:
        return path
    # Custom controllers, such as Argo's Rollout, copy the layout of a Deployment.
    if dig(scope.object, "spec", "template", "spec", "containers") is not None:
        return TEMPLATES["Deployment"]
    raise EvaluationError("podSecurity needs a Pod, or an object with a Pod template")


def _details(findings: list[Finding], prefix: str) -> str:
    return "".join(
        f"(Forbidden reason: {reason}, field error list: [{', '.join(prefix + _describe(item) for _, item in group)}])"
        for reason, group in groupby(findings, key=lambda finding: finding[0].reason)
    )


def _describe(violation: PodViolation) -> str:
    if violation.value is MISSING:
        return f"{violation.field}: Required value"
    if violation.value is None:
        return f"{violation.field}: Forbidden"
    return f"{violation.field} is forbidden, forbidden values found: {go_sprint(violation.value)}"


def _trace(scope: Scope, found: list[Finding], refused: list[Finding], left: list[Finding]) -> None:
    fates = {id(violation): "excused by an exception" for _, violation in refused}
    fates |= {id(violation): "violated" for _, violation in left}
    for check, violation in found:
        fate = fates.get(id(violation), "excluded by the rule")
        scope.trace.append(f'control "{check.control}" {fate}: {_describe(violation)}')
