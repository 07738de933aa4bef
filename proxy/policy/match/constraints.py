"""`matchConstraints`, and the `matchResources` of a binding."""

from collections.abc import Hashable, Iterator, Sequence
from itertools import product
from typing import Final, NamedTuple

from proxy.documents.fields import Field
from proxy.lang.template.variables import subject_of
from proxy.model.facts import ANY_NAMESPACE, NamespaceNeeds
from proxy.model.request import OPERATIONS, Shape
from proxy.model.rule import Target
from proxy.model.scope import Scope, Test
from proxy.model.subresources import edits_pod
from proxy.policy.facts import FactRecorder
from proxy.policy.match.classic import joined
from proxy.policy.match.classic_filter import label_selector, namespace_labels
from proxy.policy.match.kind_pattern import UNWATCHED_KINDS, is_passed_over
from proxy.values.json import Json, map_at, text_at
from proxy.values.kubernetes.selector import Selector, label_terms_of

_RULE_FIELDS: Final = ("apiGroups", "apiVersions", "resources", "operations", "resourceNames", "scope")


class ResourceRule(NamedTuple):
    targets: Sequence[Target]
    names: frozenset[str] = frozenset()
    scope: str = "*"

    @classmethod
    def read(cls, field: Field) -> "ResourceRule":
        field.only(*_RULE_FIELDS)
        for name in _RULE_FIELDS[:4]:
            if not field[name].texts():
                raise field[name].error("it needs at least one entry")
        listed = frozenset(item.choice(*OPERATIONS, "*") for item in field["operations"])
        operations = frozenset(OPERATIONS) if "*" in listed else listed
        targets = [
            Target(group, version, resource.partition("/")[0], resource.partition("/")[2], operations)
            for group, version, resource in product(*(field[name].texts() for name in _RULE_FIELDS[:3]))
        ]
        scope = field["scope"].choice("*", "Cluster", "Namespaced", default="*")
        return cls(targets, frozenset(field["resourceNames"].texts()), scope)

    def covers(self, shape: Shape) -> bool:
        unwatched = (shape.group, shape.kind) in UNWATCHED_KINDS
        return any(
            shape.operation in target.operations
            and all(wanted in ("*", given) for wanted, given in zip(target[:4], shape[:4], strict=True))
            and not (unwatched and is_passed_over(target, shape.subresource))
            for target in self.targets
        )

    def narrow(self, shape: Shape) -> bool | Test:
        if not self.covers(shape) or self.scope == ("Cluster" if shape.namespace else "Namespaced"):
            return False
        return self._is_named if self.names else True

    def _is_named(self, scope: Scope) -> bool:
        request = scope.request
        return (text_at(request.raw, "name") or text_at(request.subject, "metadata", "name")) in self.names


class Constraints:
    """With no `resourceRules` it selects every resource, as a binding's does."""

    def __init__(self, field: Field, rules: Sequence[ResourceRule] | None = None) -> None:
        """`rules` replace those of the field."""
        field.only("resourceRules", "excludeResourceRules", "namespaceSelector", "objectSelector", "matchPolicy")
        self.rules = list(map(ResourceRule.read, field["resourceRules"])) if rules is None else rules
        self.excluded = list(map(ResourceRule.read, field["excludeResourceRules"]))
        self.objects = label_selector(field["objectSelector"])
        self.namespaces = label_selector(field["namespaceSelector"])
        self._namespace_selector = field["namespaceSelector"] if field["namespaceSelector"].value else None
        self._exact = field["matchPolicy"].choice("Exact", "Equivalent", default="Equivalent") == "Exact"

    def namespace_needs(self) -> NamespaceNeeds:
        if self._namespace_selector is None:
            return ANY_NAMESPACE
        return NamespaceNeeds(
            tuple(term for term in label_terms_of(self._namespace_selector.value) if not term.has_wildcard)
        )

    def note_reads(self, recorder: FactRecorder) -> None:
        if self._namespace_selector is not None:
            recorder.note_namespace_read(self._namespace_selector.path)

    def checks(self, shape: Shape) -> Iterator[tuple[str, bool | Test]]:
        """Each with what to say if it does not hold. The one that needs a lookup comes last."""
        if self.rules:
            yield "no resource rule selects it", joined((rule.narrow(shape) for rule in self.rules), every=False)
        yield self.exclusion(shape)
        if self._exact:
            yield "matchPolicy is Exact, and it was sent in another version", _is_unconverted
        if self.objects.requirements:
            yield "objectSelector does not select it", self._selects_object
        if self.namespaces.requirements and shape.namespace:
            yield "namespaceSelector does not select its namespace", self._selects_namespace
        elif self.namespaces.requirements and (shape.group, shape.resource) == ("", "namespaces"):
            yield "namespaceSelector does not select it", self._selects_itself

    def exclusion(self, shape: Shape) -> tuple[str, bool | Test]:
        excluded = joined((rule.narrow(shape) for rule in self.excluded), every=False)
        return "excludeResourceRules selects it", not excluded if isinstance(excluded, bool) else _negated(excluded)

    def _selects_object(self, scope: Scope) -> bool:
        return _selects(self.objects, scope.object) or _selects(self.objects, scope.request.old_object)

    def _selects_namespace(self, scope: Scope) -> bool:
        return self.namespaces.matches(namespace_labels(scope))

    def _selects_itself(self, scope: Scope) -> bool:
        return _selects(self.namespaces, subject_of(scope))


def stored_constraints(field: Field, *, needs_rules: bool = True) -> Constraints:
    """For stored objects, which have no operation. Whichever a rule lists, if any, it selects them as a CREATE."""
    sections = {
        key: [rule.mapping() | {"operations": ["CREATE"]} for rule in field[key]]
        for key in ("resourceRules", "excludeResourceRules")
    }
    if needs_rules and not sections["resourceRules"]:
        raise field["resourceRules"].error("at least one resource rule is required")
    return Constraints(Field(field.mapping() | sections, field.path))


def _negated(test: Test) -> Test:
    return lambda scope: not test(scope)


def _selects(selector: Selector, value: Json) -> bool:
    return bool(map_at(value, "metadata")) and selector.matches(map_at(value, "metadata", "labels"))


def _is_unconverted(scope: Scope) -> bool:
    raw = scope.request.raw
    return raw.get("requestResource") in (None, raw.get("resource"))


def is_payload(shape: Shape) -> bool:
    """Whether the request stands for a JSON document that is no Kubernetes object."""
    return not shape.version


class ConstraintMatcher:
    def __init__(self, constraints: Sequence[Constraints], home: str = "", *, pod_edits: bool = False) -> None:
        """The first constraints are the policy's. `home` is the namespace of a namespaced policy. With `pod_edits`,
        `pods` stands also for the subresources that edit a Pod."""
        self._pod_edits = pod_edits
        self._constraints = constraints
        self._home = home
        self.targets: Sequence[Target] = [target for rule in constraints[0].rules for target in rule.targets]
        self.namespaces = frozenset({home}) if home else None

    @property
    def outline(self) -> Hashable:
        return tuple(self.targets), self._pod_edits

    def covers(self, shape: Shape) -> bool:
        return not is_payload(shape) and self._names(self._as_named(shape))

    def _names(self, shape: Shape) -> bool:
        return any(rule.covers(shape) for rule in self._constraints[0].rules)

    def _as_named(self, shape: Shape) -> Shape:
        implied = self._pod_edits and edits_pod(shape) and not self._names(shape)
        return shape._replace(subresource="") if implied else shape

    def _checks(self, shape: Shape) -> Iterator[tuple[str, bool | Test]]:
        yield "it is no Kubernetes object", not is_payload(shape)
        if self._home:
            yield f"the policy applies only inside the namespace {self._home}", shape.namespace == self._home
        named = self._as_named(shape)
        for constraints in self._constraints:
            if named != shape:
                yield constraints.exclusion(shape)
            yield from constraints.checks(named)

    def narrow(self, shape: Shape) -> bool | Test:
        return joined((verdict for _, verdict in self._checks(shape)), every=True)

    def explain(self, scope: Scope) -> str:
        for objection, verdict in self._checks(scope.request.shape):
            if not (verdict if isinstance(verdict, bool) else verdict(scope)):
                return f"not matched: {objection}"
        return "matched"


class PayloadMatcher:
    """For `evaluation.mode: JSON`."""

    targets: Sequence[Target] = ()
    namespaces = None
    outline = None

    def covers(self, shape: Shape) -> bool:
        return is_payload(shape)

    def narrow(self, shape: Shape) -> bool:
        return is_payload(shape)

    def explain(self, scope: Scope) -> str:
        return "matched" if is_payload(scope.request.shape) else "not matched: the policy is for JSON payloads"
