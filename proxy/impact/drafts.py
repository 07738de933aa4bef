"""Exceptions that would excuse the workloads that are newly refused, and nothing else."""

import re
from base64 import b64encode
from collections.abc import Collection, Iterable, Iterator, Mapping
from datetime import datetime
from hashlib import sha256
from typing import Final

from proxy.impact.tally import Offences, Workload
from proxy.impact.violators import KnownBy, Violator
from proxy.model.rule import Rule
from proxy.policy.kind_registry import CEL_GROUP, CLASSIC_GROUP, CLASSIC_POLICY_KINDS, find_kind
from proxy.policy.metadata import EXPIRES
from proxy.values.json import Json

_PLAIN: Final = re.compile(r"[-.:@_A-Za-z0-9]+")
"""Text that means itself in a `match`, in a placeholder and in a string literal."""
_METADATA: Final = "request.object.metadata"


def draft_exceptions(offences: Mapping[Workload, Offences], namespace: str, expires: datetime) -> Iterator[Json]:
    """For each workload, one for its classic policies and one for those written in CEL."""
    for workload, (rules, violators) in sorted(offences.items()):
        ordered = sorted(rules, key=lambda rule: (rule.policy.key, rule.name))
        if classic := [rule for rule in ordered if rule.policy.kind in CLASSIC_POLICY_KINDS]:
            spec = _classic_spec(workload, classic, violators)
            yield _exception(f"{CLASSIC_GROUP}/v2", workload, spec, namespace, expires)
        if in_cel := [rule for rule in ordered if find_kind(CEL_GROUP, rule.policy.kind)]:
            yield _exception(f"{CEL_GROUP}/v1", workload, _cel_spec(workload, in_cel, violators), namespace, expires)


def _exception(api_version: str, workload: Workload, spec: Json, namespace: str, expires: datetime) -> Json:
    """The name ends in a hash, so that neither a similar workload nor a later draft replaces this one."""
    words = re.sub("[^a-z0-9]+", "-", f"{workload.namespace}-{workload.name}".lower())[:52].strip("-")
    name = f"{words}-{sha256(ascii(spec).encode()).hexdigest()[:10]}".lstrip("-")
    annotations = {EXPIRES: expires.strftime("%Y-%m-%dT%H:%M:%SZ")}
    metadata = {"name": name, "namespace": namespace, "annotations": annotations}
    return {"apiVersion": api_version, "kind": "PolicyException", "metadata": metadata, "spec": spec}


def _classic_spec(workload: Workload, rules: Iterable[Rule], violators: Collection[Violator]) -> Json:
    names: dict[str, list[str]] = {}
    for rule in rules:
        names.setdefault(rule.policy.key, []).append(rule.name.replace("*", "?"))
    spec: dict[str, Json] = {
        "exceptions": [{"policyName": policy, "ruleNames": own} for policy, own in names.items()],
        "match": {"any": [{"resources": _resources(workload, violator)} for violator in violators]},
    }
    if not all(map(_is_plainly_named, violators)):
        tests = dict.fromkeys(map(_jmespath_test, violators))
        spec["conditions"] = {
            "any": [{"key": f"{{{{ {test} }}}}", "operator": "Equals", "value": True} for test in tests]
        }
    return spec


def _is_plainly_named(violator: Violator) -> bool:
    return violator.known_by is KnownBy.NAME and bool(_PLAIN.fullmatch(violator.name))


def _resources(workload: Workload, violator: Violator) -> Json:
    return {
        "kinds": [f"{violator.group}/*/{violator.kind}" if violator.group else f"/v1/{violator.kind}"],
        **({"namespaces": [workload.namespace]} if workload.namespace else {}),
        **({"names": [violator.name]} if _is_plainly_named(violator) else {}),
        "operations": list(violator.operations),
    }


def _jmespath_text(text: str) -> str:
    return f"'{text}'" if _PLAIN.fullmatch(text) else f"base64_decode('{b64encode(text.encode()).decode()}')"


def _jmespath_test(violator: Violator) -> str:
    def controllers(kind: str) -> str:
        return f"({_METADATA}.ownerReferences[?controller && kind == {_jmespath_text(kind)}].name | [0])"

    name = _jmespath_text(violator.name)
    match violator.known_by:
        case KnownBy.NAME:
            test = f"{_METADATA}.name == {name}"
        case KnownBy.GENERATE_NAME:
            test = f"{_METADATA}.generateName == {name}"
        case KnownBy.CONTROLLER:
            test = f"{controllers(violator.controller_kind)} == {name}"
        case KnownBy.DEPLOYMENT:
            label = f"{_METADATA}.labels.\"pod-template-hash\" || ''"
            test = f"{controllers('ReplicaSet')} == join('-', [{name}, {label}])"
        case KnownBy.CRON_JOB:
            test = f"regex_match('{_job_pattern(violator.name)}', {controllers('Job')} || '')"
    return f"request.kind.kind == '{violator.kind}' && {test}"


def _job_pattern(cron_job: str) -> str:
    return f"^{cron_job.replace('.', '[.]')}-[0-9]+$"


def _cel_spec(workload: Workload, rules: Iterable[Rule], violators: Collection[Violator]) -> Json:
    policies = dict.fromkeys(rule.policy for rule in rules)
    in_namespace = [{"name": "namespace", "expression": f"request.namespace == '{workload.namespace}'"}]
    is_violator = {"name": "workload", "expression": " ||\n".join(f"({_cel_test(each)})" for each in violators)}
    return {
        "policyRefs": [{"kind": policy.kind, "name": policy.key} for policy in policies],
        "matchConditions": [*(in_namespace if workload.namespace else ()), is_violator],
    }


def _cel_text(text: str) -> str:
    return "'" + "".join(each if _PLAIN.fullmatch(each) else f"\\U{ord(each):08x}" for each in text) + "'"


def _cel_test(violator: Violator) -> str:
    metadata = "oldObject.metadata" if "DELETE" in violator.operations else "object.metadata"

    def controlled(kind: str, test: str) -> str:
        is_controller = f"owner.?controller.orValue(false) && owner.kind == {_cel_text(kind)}"
        return f"{metadata}.?ownerReferences.orValue([]).exists(owner, {is_controller} && {test})"

    name = _cel_text(violator.name)
    match violator.known_by:
        case KnownBy.NAME:
            test = f"{metadata}.?name.orValue('') == {name}"
        case KnownBy.GENERATE_NAME:
            test = f"{metadata}.?generateName.orValue('') == {name}"
        case KnownBy.CONTROLLER:
            test = controlled(violator.controller_kind, f"owner.name == {name}")
        case KnownBy.DEPLOYMENT:
            label = f"{metadata}.?labels[?'pod-template-hash'].orValue('')"
            test = controlled("ReplicaSet", f"owner.name == {name} + '-' + {label}")
        case KnownBy.CRON_JOB:
            test = controlled("Job", f"owner.name.matches('{_job_pattern(violator.name)}')")
    is_kind = f"request.kind.group == '{violator.group}' && request.kind.kind == '{violator.kind}'"
    return f"{is_kind} && request.operation in {list(violator.operations)} && {test}"
