"""One entry of `match` or `exclude`: a list of checks that must all hold."""

from collections.abc import Callable, Iterator, Mapping
from typing import Final, NamedTuple

from proxy.documents.fields import Field
from proxy.lang.template.variables import requester_roles, subject_of
from proxy.model.lookup import NamespaceRead
from proxy.model.request import OPERATIONS, Shape
from proxy.model.scope import Scope, Test
from proxy.policy.facts import FactRecorder
from proxy.policy.match.kind_pattern import KindPattern, parse_kind
from proxy.rules.patch.schema import kind_names
from proxy.values.json import EMPTY, Json, map_at, text_at
from proxy.values.kubernetes.selector import LabelTerm, Selector, from_label_selector, label_terms_of
from proxy.values.wildcard import has_wildcard, matcher

FILTER_FIELDS: Final = ("resources", "subjects", "roles", "clusterRoles")
_ROLE_FIELDS: Final = ("roles", "clusterRoles")
_RESOURCE_FIELDS: Final = (
    "kinds",
    "name",
    "names",
    "namespaces",
    "annotations",
    "selector",
    "namespaceSelector",
    "operations",
)
# The API server cuts a `generateName` to this length and adds five random characters. Only a wildcard matches these.
_LONGEST_PREFIX: Final = 58
_UNKNOWN_SUFFIX: Final = "\0" * 5


class FilterCheck(NamedTuple):
    field: Field
    narrow: Callable[[Shape], bool | Test]


class ResourceFilter:
    def __init__(self, field: Field, *, implied: bool = False, lenient_user: bool = False) -> None:
        """With `lenient_user`, the checks of the requester hold when there is none. It is only for offline use."""
        self._resources = resources = field["resources"].only(*_RESOURCE_FIELDS)
        self.kinds = [_kind(item, implied) for item in resources["kinds"]]
        self.operations = frozenset(item.choice(*OPERATIONS) for item in resources["operations"])
        namespaces = resources["namespaces"].texts()
        self.namespaces = frozenset(namespaces) if namespaces and not any(map(has_wildcard, namespaces)) else None
        self.checks = list(self._resource_checks())
        lenient_user = lenient_user and bool(self.checks)
        self.checks += [
            _always(where, _or_nobody(test) if lenient_user else test) for where, test in _user_tests(field)
        ]

    def namespace_terms(self) -> list[LabelTerm]:
        return label_terms_of(self._resources["namespaceSelector"].value)

    def sole_check(self) -> Field | None:
        """The field of its one check, if it asks for nothing else. An empty selector asks for nothing."""
        fields = [check.field for check in self.checks if check.field.value]
        return fields[0] if len(fields) == 1 else None

    def note_reads(self, recorder: FactRecorder) -> None:
        for check in self.checks:
            if check.field.path[-1] == "namespaceSelector" and check.field.value:
                recorder.note_namespace_read(check.field.path)
            elif check.field.path[-1] in _ROLE_FIELDS:
                recorder.note_roles_read(check.field.path)

    def covers(self, shape: Shape) -> bool:
        return self._covers_operation(shape) and self._covers_kind(shape)

    def _covers_kind(self, shape: Shape) -> bool:
        return not self.kinds or any(kind.covers(shape) for kind in self.kinds)

    def _covers_operation(self, shape: Shape) -> bool:
        return not self.operations or shape.operation in self.operations

    def _resource_checks(self) -> Iterator[FilterCheck]:
        resources = self._resources
        if self.kinds:
            yield FilterCheck(resources["kinds"], self._covers_kind)
        if self.operations:
            yield FilterCheck(resources["operations"], self._covers_operation)
        if namespaces := resources["namespaces"].texts():
            yield FilterCheck(resources["namespaces"], _in_namespaces(_any_of(namespaces)))
        if name := resources["name"].text():
            yield _always(resources["name"], _named(matcher(name)))
        if names := resources["names"].texts():
            yield _always(resources["names"], _named(_any_of(names)))
        if resources["annotations"].mapping():
            yield _always(resources["annotations"], _annotated(resources["annotations"]))
        if resources["selector"]:
            selector = label_selector(resources["selector"])
            yield _always(resources["selector"], lambda scope: selector.matches(_metadata(scope, "labels")))
        if resources["namespaceSelector"]:
            yield FilterCheck(
                resources["namespaceSelector"], _in_selected(label_selector(resources["namespaceSelector"]))
            )


def label_selector(field: Field) -> Selector:
    for requirement in field.only("matchLabels", "matchExpressions")["matchExpressions"]:
        requirement.only("key", "operator", "values")
    try:
        return from_label_selector(field.value, wildcards=True)
    except ValueError as error:
        raise field.error(str(error)) from None


def namespace_labels(scope: Scope) -> Mapping[str, Json]:
    namespace = scope.request.shape.namespace
    return map_at(scope.fetch(NamespaceRead(namespace), "namespace"), "metadata", "labels") if namespace else EMPTY


def _kind(field: Field, implied: bool) -> KindPattern:
    try:
        pattern = parse_kind(field.text())
    except ValueError as error:
        raise field.error(str(error)) from None
    if pattern.group == "*" and pattern.kind.islower() and not pattern.kind.endswith("s"):
        # No plural either, so the rule would never match.
        for name in kind_names():
            if name.lower() == pattern.kind:
                raise field.error(f'kinds are case-sensitive; did you mean "{name}"?')
    return pattern._replace(implied=implied)


def _always(field: Field, test: Test) -> FilterCheck:
    return FilterCheck(field, lambda _: test)


def _any_of(patterns: list[str]) -> Callable[[str], bool]:
    literal = frozenset(patterns)
    wild = [matcher(pattern) for pattern in patterns if has_wildcard(pattern)]
    return (lambda text: text in literal or any(matches(text) for matches in wild)) if wild else literal.__contains__


def _metadata(scope: Scope, key: str) -> Mapping[str, Json]:
    return map_at(subject_of(scope), "metadata", key)


def _named(matches: Callable[[str], bool]) -> Test:
    return lambda scope: matches(text_at(subject_of(scope), "metadata", "name") or _name_to_be(scope))


def _name_to_be(scope: Scope) -> str:
    """A `generateName` is only the start of a name, so it must not pass for the whole name that a rule excludes."""
    prefix = text_at(subject_of(scope), "metadata", "generateName")
    return text_at(scope.request.raw, "name") or (prefix and prefix[:_LONGEST_PREFIX] + _UNKNOWN_SUFFIX)


def _is_namespace(shape: Shape) -> bool:
    return shape.resource == "namespaces" and not shape.group


def _in_namespaces(matches: Callable[[str], bool]) -> Callable[[Shape], bool | Test]:
    by_name = _named(matches)
    return lambda shape: by_name if _is_namespace(shape) else matches(shape.namespace)


def _in_selected(selector: Selector) -> Callable[[Shape], bool | Test]:
    def test(scope: Scope) -> bool:
        return selector.matches(namespace_labels(scope))

    return lambda shape: test if shape.namespace else not _is_namespace(shape) and selector.matches(EMPTY)


def _annotated(field: Field) -> Test:
    wanted = [(matcher(key), matcher(field[key].text())) for key in field.mapping()]

    def test(scope: Scope) -> bool:
        annotations = _metadata(scope, "annotations").items()
        return all(
            any(is_key(key) and type(value) is str and is_value(value) for key, value in scope.each(annotations))
            for is_key, is_value in wanted
        )

    return test


def _user_tests(field: Field) -> Iterator[tuple[Field, Test]]:
    if field["subjects"].value:
        yield field["subjects"], _is_subject(field["subjects"])
    for member in _ROLE_FIELDS:
        if roles := field[member].texts():
            yield field[member], _has_role(member, frozenset(roles))


def _has_role(member: str, roles: frozenset[str]) -> Test:
    return lambda scope: not roles.isdisjoint(requester_roles(scope, member) or ())


def _is_subject(subjects: Field) -> Test:
    users, groups = [], []
    for subject in subjects:
        subject.only("kind", "name", "namespace", "apiGroup")
        kind, name = subject["kind"].choice("User", "Group", "ServiceAccount"), subject["name"].required().text()
        if kind == "Group":
            groups.append(name)
        else:
            users.append(name if kind == "User" else f"system:serviceaccount:{subject['namespace'].text()}:{name}")
    is_user, is_group = _any_of(users), _any_of(groups)
    return lambda scope: is_user(scope.request.username) or any(map(is_group, scope.request.groups))


def _or_nobody(test: Test) -> Test:
    return lambda scope: "userInfo" not in scope.request.raw or test(scope)
