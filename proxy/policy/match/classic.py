"""`match` and `exclude`. What the shape of a request settles is worked out once, and the rest for each request."""

from collections.abc import Hashable, Iterable, Sequence

from proxy.documents.fields import Field, dotted
from proxy.lang.template.placeholders import has_variables, shown
from proxy.model.facts import ANY_NAMESPACE, NamespaceNeeds
from proxy.model.request import Shape
from proxy.model.rule import Target
from proxy.model.scope import Scope, Test
from proxy.policy.facts import FactRecorder
from proxy.policy.match.classic_filter import FILTER_FIELDS, ResourceFilter
from proxy.policy.match.kind_pattern import KindPattern
from proxy.values.kubernetes.selector import LabelTerm


class FilterGroup:
    """`any`, `all`, or the older form with one filter's fields written in place."""

    def __init__(self, field: Field, *, implied: bool = False, lenient_user: bool = False) -> None:
        field.only("any", "all", *FILTER_FIELDS)
        if has_variables(field.value):
            raise field.error("variables are not expanded here; use preconditions")
        bare = ResourceFilter(field, implied=implied, lenient_user=lenient_user)
        some, every = list(field["any"]), list(field["all"])
        if bool(some) + bool(every) + bool(bare.checks) > 1:
            raise field.error("use only one of any, all, and resources or subjects written in place")
        self.needs_all = not some
        self.filters = [
            ResourceFilter(item.only(*FILTER_FIELDS), implied=implied, lenient_user=lenient_user)
            for item in some or every
        ] or [bare]

    def covers(self, shape: Shape) -> bool:
        return (all if self.needs_all else any)(each.covers(shape) for each in self.filters)

    def narrow(self, shape: Shape) -> bool | Test:
        verdicts = (
            bool(each.checks) and joined((check.narrow(shape) for check in each.checks), every=True)
            for each in self.filters
        )
        return joined(verdicts, every=self.needs_all)

    def required_labels(self) -> set[LabelTerm]:
        """What the labels of a namespace satisfy wherever the group holds."""
        asked = [
            {part for term in each.namespace_terms() if not term.has_wildcard for part in term.normalized()}
            for each in self.filters
        ]
        return set.union(*asked) if self.needs_all else set.intersection(*asked)

    def namespaces_left(self) -> NamespaceNeeds:
        """What is true of a namespace wherever the group does not hold. Only a filter that decides alone tells."""
        labels: list[LabelTerm] = []
        names: list[str] = []
        for each in () if self.needs_all and len(self.filters) > 1 else self.filters:
            if (field := each.sole_check()) is None:
                continue
            if field.path[-1] == "namespaces":
                names += field.texts()
            elif len(terms := each.namespace_terms()) == 1 and not terms[0].has_wildcard:
                labels.append(terms[0].opposite())
        return NamespaceNeeds(tuple(labels), tuple(names))

    def holds(self, scope: Scope) -> bool:
        return settled(self.narrow(scope.request.shape), scope)

    def objections(self, scope: Scope) -> list[str]:
        """For each filter that does not hold, its first check that does not."""
        shape, found = scope.request.shape, []
        for each in self.filters:
            if failed := next((check for check in each.checks if not settled(check.narrow(shape), scope)), None):
                found.append(f"{_place(failed.field)} is {shown(failed.field.value, 0)}")
        return found


class ClassicMatcher:
    def __init__(
        self,
        rule: Field,
        operations: frozenset[str],
        home: str,
        gate: Test | None,
        *,
        implied: bool = False,
        lenient_user: bool = False,
    ) -> None:
        """`operations` are all that the rule can act on, `home` is the namespace of a namespaced policy, and `gate`
        is the policy's `matchConditions`."""
        self._match = FilterGroup(rule["match"].required(), implied=implied, lenient_user=lenient_user)
        self._exclude = FilterGroup(rule["exclude"]) if rule["exclude"].value else None
        self._operations = operations
        self._home = home
        self._gate = gate
        if not any(each.checks for each in self._match.filters):
            raise rule["match"].error("it selects nothing; name at least one kind")

    @property
    def targets(self) -> Sequence[Target]:
        filters, operations = self._match.filters, self._operations
        if self._match.needs_all:
            operations = operations.intersection(*(each.operations for each in filters if each.operations))
            filters = [each for each in filters if each.kinds] or filters
        return [
            Target(*kind[:4], operations & (each.operations or operations), kind.implied)
            for each in filters
            for kind in each.kinds or [KindPattern("*", "*", "*", "")]
        ]

    @property
    def outline(self) -> Hashable:
        filters = tuple((tuple(each.kinds), each.operations) for each in self._match.filters)
        return self._match.needs_all, filters, self._operations

    @property
    def namespaces(self) -> frozenset[str] | None:
        if self._home:
            return frozenset({self._home})
        known = [each.namespaces for each in self._match.filters if each.namespaces is not None]
        if not known or (not self._match.needs_all and len(known) < len(self._match.filters)):
            return None
        # A Namespace is in no namespace, but `namespaces` selects it by its name.
        return frozenset({""}).union(*known)

    def namespace_needs(self) -> NamespaceNeeds:
        left = self._exclude.namespaces_left() if self._exclude else ANY_NAMESPACE
        required = self._match.required_labels()
        return left._replace(labels=(*sorted(required), *left.labels)) if required else left

    def note_reads(self, recorder: FactRecorder) -> None:
        for each in (*self._match.filters, *(self._exclude.filters if self._exclude else ())):
            each.note_reads(recorder)

    def covers(self, shape: Shape) -> bool:
        return shape.operation in self._operations and self._match.covers(shape)

    def narrow(self, shape: Shape) -> bool | Test:
        if shape.operation not in self._operations or (self._home and shape.namespace != self._home):
            return False
        return joined((selection(self._match, self._exclude, shape), self._gate or True), every=True)

    def explain(self, scope: Scope) -> str:
        shape = scope.request.shape
        if self._home and shape.namespace != self._home:
            return f"not matched: the policy applies only inside the namespace {self._home}"
        if not self._match.holds(scope):
            return "not matched: " + "; ".join(self._match.objections(scope))
        if shape.operation not in self._operations:
            return f"not matched: a rule of this type does not act on {shape.operation}"
        if self._exclude is not None and self._exclude.holds(scope):
            return "not matched: exclude selects it"
        return "matched" if self._gate is None or self._gate(scope) else "not matched: a matchCondition is false"


def selection(match: FilterGroup, exclude: FilterGroup | None, shape: Shape) -> bool | Test:
    included = match.narrow(shape)
    excluded = included is not False and exclude is not None and exclude.narrow(shape)
    spared = not excluded if isinstance(excluded, bool) else lambda scope: not excluded(scope)
    return joined((included, spared), every=True)


def joined(parts: Iterable[bool | Test], *, every: bool) -> bool | Test:
    """`and` or `or` over verdicts that are known and tests that are not."""
    tests: list[Test] = []
    for part in parts:
        if not isinstance(part, bool):
            tests.append(part)
        elif part is not every:
            return part
    if len(tests) < 2:
        return tests[0] if tests else every
    combine = all if every else any
    return lambda scope: combine(test(scope) for test in tests)


def settled(verdict: bool | Test, scope: Scope) -> bool:
    return verdict if isinstance(verdict, bool) else verdict(scope)


def _place(field: Field) -> str:
    start = field.path.index("match") if "match" in field.path else 0
    return dotted(field.path[start:])
