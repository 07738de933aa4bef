"""The variants that autogen makes of a CEL policy, written out for its status."""

from itertools import groupby
from operator import attrgetter
from typing import Final

from proxy.documents.fields import Field
from proxy.model.rule import Target
from proxy.policy.cel.autogen import CONTROLLERS, PodTemplatePath, controller_rules, rewrites_of
from proxy.policy.cel.expressions import Rewrite
from proxy.policy.match.constraints import Constraints
from proxy.values.json import Json, list_at
from proxy.values.kubernetes.workloads import TEMPLATE_PATHS

_TEXTS: Final = ("expression", "message", "messageExpression", "valueExpression")


def autogen_configs(spec: dict[str, Json]) -> dict[str, Json]:
    """By Kyverno's names for the two places of a Pod template. Raises FieldError."""
    field = Field(spec)
    configs = {}
    for template, rule in controller_rules(Constraints(field["matchConstraints"]), field["autogen"]).items():
        targets = sorted(rule.targets, key=attrgetter("group", "kind"))
        configs["cronjobs" if template.path == TEMPLATE_PATHS["CronJob"] else "defaults"] = {
            "spec": spec | _moved(field, template) | {"matchConstraints": _constraints(spec, targets)},
            "targets": [
                ({"group": each.group} if each.group else {})
                | {"version": each.version, "resource": each.kind, "kind": CONTROLLERS[each.kind]}
                for each in targets
            ],
        }
    return configs


def _constraints(spec: Json, targets: list[Target]) -> Json:
    (written,) = list_at(spec, "matchConstraints", "resourceRules")
    rules = [
        written | {"apiGroups": [group], "apiVersions": ["v1"], "resources": [each.kind for each in members]}
        for group, members in groupby(targets, attrgetter("group"))
    ]
    return spec["matchConstraints"] | {"resourceRules": rules}


def _moved(spec: Field, template: PodTemplatePath) -> dict[str, Json]:
    """Mutations stay as they are written. Their results are moved to the template, and not their text."""
    rewrites = rewrites_of(spec, template, mutates=bool(spec["mutations"]))
    lists = {
        "variables": rewrites.variables,
        "matchConditions": rewrites.conditions,
        "validations": rewrites.conditions,
        "auditAnnotations": rewrites.conditions,
    }
    return {key: [_with(item, rewrite) for item in spec[key]] for key, rewrite in lists.items() if spec[key].value}


def _with(item: Field, rewrite: Rewrite) -> Json:
    return item.mapping() | {key: rewrite(item[key].text()) for key in _TEXTS if item[key]}
