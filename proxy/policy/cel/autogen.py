"""A policy for Pods, applied also to the controllers that make Pods."""

import re
from typing import Final, NamedTuple

from proxy.documents.fields import Field
from proxy.model.rule import Target
from proxy.policy.cel.expressions import Rewrite
from proxy.policy.match.constraints import Constraints, ResourceRule
from proxy.values.json import dig
from proxy.values.kubernetes.plurals import plural_of
from proxy.values.kubernetes.workloads import TEMPLATE_PATHS

_GROUPS: Final = {
    "DaemonSet": "apps",
    "Deployment": "apps",
    "ReplicaSet": "apps",
    "StatefulSet": "apps",
    "Job": "batch",
    "CronJob": "batch",
    "ReplicationController": "",
}
CONTROLLERS: Final = {plural_of(kind): kind for kind in _GROUPS}
_BY_DEFAULT: Final = [name for name in CONTROLLERS if name != "replicationcontrollers"]

SPEC: Final = r"\??spec"
# A template has no name or namespace of its own, so those stay the controller's.
SPEC_AND_METADATA: Final = r"\??spec|metadata(?!\.\??(?:name|namespace)\b)"
SPEC_AND_LABELS: Final = r"\??spec|metadata(?=\.(?:labels|annotations)\b)"


class PodTemplatePath(NamedTuple):
    """Where the Pod is within the object. Empty for the policy as it was written."""

    path: tuple[str, ...] = ()

    def moving(self, fields: str) -> Rewrite:
        """Rewrites an expression or a message so that these fields of the object are read in the template."""
        if not self.path:
            return str
        inside = "".join(f"{key}." for key in self.path)
        return lambda text: re.sub(rf"\b(object|oldObject)\.(?=(?:{fields})\b)", rf"\1.{inside}", text)


class Rewrites(NamedTuple):
    """What autogen does to each part of a policy."""

    variables: Rewrite
    conditions: Rewrite
    """For match conditions, validations and their messages."""
    patches: PodTemplatePath


def rewrites_of(spec: Field, template: PodTemplatePath, *, mutates: bool) -> Rewrites:
    if not mutates:
        rewrite = template.moving(SPEC_AND_METADATA)
        return Rewrites(rewrite, rewrite, template)
    patches = PodTemplatePath() if _finds_the_template_itself(spec) else template
    return Rewrites(patches.moving(SPEC), template.moving(SPEC_AND_LABELS), patches)


def _finds_the_template_itself(spec: Field) -> bool:
    """Kyverno rewrites neither variables nor JSON patches, so some policies look for the Pod on their own."""
    texts = [dig(each.value, "expression") for each in spec["variables"]]
    texts += [dig(each.value, "jsonPatch", "expression") for each in spec["mutations"]]
    return any(re.search(r"spec(/|\.\??)(template|jobTemplate)\b", text) for text in texts if type(text) is str)


def controller_rules(
    constraints: Constraints, autogen: Field, *, offline: bool = False
) -> dict[PodTemplatePath, ResourceRule]:
    """Nothing unless the policy has one rule, for all Pods of the namespaces that it selects and nothing else."""
    listed = autogen["podControllers"].only("controllers")["controllers"]
    names = [_controller(item) for item in listed if item.value != "none"] if listed else _BY_DEFAULT
    if len(constraints.rules) != 1 or constraints.excluded or constraints.objects.requirements:
        return {}
    rule = constraints.rules[0]
    if rule.names or [target[:4] for target in rule.targets] != [("", "v1", "pods", "")]:
        return {}
    targets: dict[PodTemplatePath, list[Target]] = {}
    for name in names:
        kind = CONTROLLERS[name]
        target = Target(_GROUPS[kind], "v1", name, "", rule.targets[0].operations, implied=not (listed or offline))
        targets.setdefault(PodTemplatePath(TEMPLATE_PATHS[kind]), []).append(target)
    return {template: ResourceRule(each) for template, each in targets.items()}


def _controller(field: Field) -> str:
    """Published policies also name controllers by their kinds."""
    spellings = (field.text().lower(), plural_of(field.text()))
    return next((name for name in spellings if name in CONTROLLERS), "") or field.choice(*CONTROLLERS)
