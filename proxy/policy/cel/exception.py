"""PolicyException of `policies.kyverno.io`."""

from typing import Final

from proxy.documents.fields import Fault, Field
from proxy.model.result import Status
from proxy.model.rule import Policy, PolicyException, Rule
from proxy.policy.cel.conditions import MatchConditions
from proxy.policy.cel.expressions import Expressions
from proxy.policy.environment import Environment
from proxy.policy.kind_registry import ALL_KINDS, CEL_GROUP
from proxy.policy.metadata import new_exception
from proxy.policy.options import CompileOptions
from proxy.values.json import Json

_KINDS: Final = tuple(kind.kind for kind in ALL_KINDS if kind.group == CEL_GROUP and not kind.is_exception)
_FIELDS: Final = (
    "policyRefs",
    "matchConditions",
    "images",
    "allowedValues",
    "reportResult",
    "expiresAt",
    "evaluationMode",
    "properties",
)


def compile_exception(document: Json, options: CompileOptions) -> PolicyException:
    return new_exception(document, options, _fill)


def _fill(exception: PolicyException, spec: Field, options: CompileOptions) -> None:
    spec.only(*_FIELDS)
    excused = {
        (item.only("kind", "name")["kind"].required().choice(*_KINDS), item["name"].required().text())
        for item in spec["policyRefs"].required()
    }
    # Its lookups are confined as those of a policy in its namespace are.
    owner = Policy("PolicyException", exception.name, exception.namespace, exception.document)
    holds = MatchConditions(spec["matchConditions"], Expressions(Environment.of(owner, options))).test()
    mode = spec["evaluationMode"]
    if mode.choice("Kubernetes", "JSON", "Envoy", "HTTP", default="Kubernetes") in ("Envoy", "HTTP"):
        raise mode.error(f"the mode {mode.value} is not supported", Fault.UNSUPPORTED)
    for key in spec["properties"].mapping():
        spec["properties"][key].text()
    exception.status = Status(spec["reportResult"].choice("skip", "pass", default="skip"))
    if spec["images"].texts() + spec["allowedValues"].texts():
        exception.partial = spec.value

    def covers(rule: Rule) -> bool:
        """A namespaced policy goes by its bare name only within its own namespace."""
        policy = rule.policy
        is_neighbour = policy.namespace == exception.namespace
        return (policy.kind, policy.key) in excused or (is_neighbour and (policy.kind, policy.name) in excused)

    exception.covers = covers
    exception.applies = lambda scope: scope.now() < exception.expires and holds(scope)
