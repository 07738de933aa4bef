"""Kinds, groups, versions and resources that a policy names, and the objects that they stand for."""

from collections.abc import Collection, Iterable, Sequence
from operator import attrgetter
from typing import Final

from proxy.documents.fields import Field
from proxy.policy.lint.notebook import Notebook, Topic, near, quoted
from proxy.policy.match.kind_pattern import parse_kind
from proxy.schemas.catalog import KnownResource
from proxy.schemas.place import UNKNOWN, Place, either
from proxy.values.wildcard import has_wildcard, matches

_REMOVED: Final = {"PodSecurityPolicy": "1.25", "podsecuritypolicies": "1.25"}
_SHORTEST_WITH_A_WRONG_LETTER: Final = 6
"""Shorter names that differ in one letter are often both real, as Role and Rule are."""
_MOST_SEARCHES: Final = 100
_ONLY_OPERATION: Final = {
    **dict.fromkeys(("exec", "attach", "portforward", "proxy"), "CONNECT"),
    **dict.fromkeys(("status", "scale", "ephemeralcontainers", "resize"), "UPDATE"),
    **dict.fromkeys(("eviction", "binding", "token"), "CREATE"),
}


class KindCheck:
    """Each method gives the place of the objects that a part of a policy selects."""

    def __init__(self, notebook: Notebook, *, namespaced_policy: bool) -> None:
        self._notebook = notebook
        self._catalog = notebook.catalog
        self._namespaced_policy = namespaced_policy
        self._searches = 0

    def classic(self, field: Field, operations: Collection[str] = ()) -> Place:
        """For `group/version/Kind/subresource`, of which all but the kind may be left out."""
        try:
            pattern = parse_kind(field.text())
        except ValueError:
            return UNKNOWN  # The compiler refuses it.
        found = self._find(field, [pattern.group], [pattern.version], pattern.kind, by_kind=True, by_plural=True)
        self._check_scope(field, found)
        self._check_operations(field, found, pattern.subresource, operations)
        return self._objects(field, found, pattern.subresource)

    def selected_by(self, kinds: Field) -> list[KnownResource]:
        """The resources that a list of kinds names, or none unless all are known. It warns about nothing."""
        selected = []
        for field in kinds:
            try:
                pattern = parse_kind(field.text())
            except ValueError:
                return []
            named = [each for each in self._catalog.named(pattern.kind) if matches(pattern.group, each.group)]
            if not named or pattern.subresource:
                return []
            selected += named
        return selected

    def resource_rule(self, rule: Field) -> Place:
        """For a rule of `matchConstraints`. It means every combination, so a resource need be in only one group."""
        groups, versions = rule["apiGroups"].texts(), rule["apiVersions"].texts()
        for field in rule["apiVersions"]:
            if "/" in field.text():
                self._warn(field, f"{quoted(field.text())} is no version; its group belongs in apiGroups")
                return UNKNOWN
        places = []
        for field in rule["resources"]:
            plural, _, subresource = field.text().partition("/")
            found = self._find(field, groups, versions, plural, by_kind=False, by_plural=True)
            self._check_scope(field, found)
            self._check_operations(field, found, subresource, rule["operations"].texts())
            places.append(self._objects(field, found, subresource))
        return either(places)

    def named_object(self, field: Field) -> Place:
        """For a map with `apiVersion` and `kind`, such as a target or an object to generate."""
        api_version, (kind, _, subresource) = field["apiVersion"].text(), field["kind"].text().partition("/")
        if not kind or "{{" in api_version + kind:
            return UNKNOWN
        group, _, version = api_version.rpartition("/") if api_version not in ("", "*") else ("*", "", "*")
        found = self._find(field["kind"], [group], [version], kind, by_kind=True, by_plural=False)
        return self._objects(field["kind"], found, subresource)

    def api_resource(self, field: Field, group: str, version: str, plural: str) -> None:
        """For a call to the API server."""
        self._find(field, [group], [version], plural, by_kind=False, by_plural=True)

    def _find(
        self, field: Field, groups: Sequence[str], versions: Sequence[str], name: str, *, by_kind: bool, by_plural: bool
    ) -> list[KnownResource]:
        """The resources that are meant. None are given where others, which the catalog lacks, may be meant too."""
        if has_wildcard(name) or not (groups and versions):
            return []
        named = [each for each in self._catalog.named(name) if (by_kind if each.kind == name else by_plural)]
        in_group = [each for each in named if _any_matches(groups, each.group)]
        found = [each for each in in_group if _any_matches(versions, each.version)]
        self._notebook.spend(len(groups) + len(versions))
        # Without a cluster, a group that we do not know may have a kind of the same name.
        strangers = [group for group in groups if not has_wildcard(group) and self._may_exist_unseen(group)]
        if found:
            return [] if set(strangers) - {each.group for each in found} else found
        if in_group:
            served = ", ".join(dict.fromkeys(each.api_version for each in in_group))
            self._warn(
                field, f"{name} has no version {' or '.join(map(quoted, versions))} {self._where}, only {served}"
            )
        elif named and all(any(_is_slip_for_group(group, each.group) for each in named) for group in strangers):
            homes = " or ".join(dict.fromkeys(_group_name(each.group) for each in named))
            self._warn(field, f"{name} is in {homes}, not in {' or '.join(map(_group_name, groups))}")
        elif not named and self._searches < _MOST_SEARCHES:
            self._searches += 1  # Each goes through every kind.
            is_certain = not strangers and (self._catalog.is_complete or not any(map(has_wildcard, groups)))
            self._unknown_name(field, groups, name, "kind" if by_kind else "resource", is_certain=is_certain)
        return []

    def _unknown_name(self, field: Field, groups: Sequence[str], name: str, what: str, *, is_certain: bool) -> None:
        everything, spelling = self._catalog.resources, attrgetter("kind" if what == "kind" else "plural")
        candidates = [each for each in everything if _any_matches(groups, each.group)]
        meant = next((spelling(each) for each in candidates if _is_slip_for(name, each)), "")
        if name in _REMOVED:
            self._warn(field, f"{name} was removed in Kubernetes {_REMOVED[name]}")
        elif meant:
            self._warn(field, f'there is no {what} {quoted(name)} {self._where}; did you mean "{meant}"?')
        elif is_certain:
            within = "" if "*" in groups else f" in {' or '.join(map(_group_name, groups))}"
            hint = near(name, map(spelling, candidates or everything))
            self._warn(field, f"there is no {what} {quoted(name)}{within} {self._where}{hint}")
        elif what == "resource" and name != name.lower():
            self._warn(field, f"{quoted(name)} is no resource, which is a kind's plural in lower case")

    def _may_exist_unseen(self, group: str) -> bool:
        """A custom resource's group must have a dot."""
        is_custom = "." in group and "/" not in group and group not in self._catalog.built_in_groups
        return is_custom and not self._catalog.is_complete

    def _check_scope(self, field: Field, found: Sequence[KnownResource]) -> None:
        if self._namespaced_policy and found and not any(each.namespaced for each in found):
            message = f"a namespaced policy never applies to {found[0].kind}, which is cluster-scoped"
            self._notebook.warn(Topic.UNREACHED, field, message)

    def _check_operations(
        self, field: Field, found: Sequence[KnownResource], subresource: str, operations: Collection[str]
    ) -> None:
        only = _ONLY_OPERATION.get(subresource)
        if (
            only
            and operations
            and {only, "*"}.isdisjoint(operations)
            and found
            and subresource in found[0].subresources
        ):
            message = f"{quoted(field.text())} is sent only as {only}, which is not among the operations"
            self._notebook.warn(Topic.UNREACHED, field, message)

    def _objects(self, field: Field, found: Sequence[KnownResource], subresource: str) -> Place:
        if not found or has_wildcard(subresource):
            return UNKNOWN
        having = [each for each in found if not subresource or subresource in each.subresources]
        if not having:
            hint = near(subresource, [name for each in found for name in each.subresources])
            self._warn(field, f"{found[0].kind} has no subresource {quoted(subresource)}{hint}")
            return UNKNOWN
        self._notebook.unexplored.update((each.group, each.plural) for each in having if each.type == "any")
        label = f"{having[0].kind}/{subresource}".removesuffix("/")
        return either(self._place(each, subresource, label) for each in having)

    def _place(self, resource: KnownResource, subresource: str, label: str) -> Place:
        place = self._catalog.place(resource.subresources.get(subresource, resource.type), label)
        metadata = None if resource.namespaced else place.field("metadata")
        if metadata is None or place.forms | metadata.forms != {"fields"}:
            return place
        kept = {name: each for name, each in metadata.parts("fields")[0].items() if name != "namespace"}
        return self._catalog.place({"fields": {**place.parts("fields")[0], "metadata": {"fields": kept}}}, label)

    @property
    def _where(self) -> str:
        return "in the cluster" if self._catalog.is_complete else f"in Kubernetes {self._catalog.kubernetes}"

    def _warn(self, field: Field, message: str) -> None:
        self._notebook.warn(Topic.KIND, field, message)


def matched(places: Iterable[Place]) -> Place:
    """The objects of a whole match."""
    given = list(places)
    kinds = list(dict.fromkeys(each.label for each in given))
    return either(given, kinds[0] if len(kinds) == 1 else "object") if given else UNKNOWN


def _any_matches(patterns: Sequence[str], name: str) -> bool:
    return any(matches(pattern, name) for pattern in patterns)


def _group_name(group: str) -> str:
    return f"the group {quoted(group)}" if group else 'the core group ("")'


def _is_slip_for(written: str, resource: KnownResource) -> bool:
    """Stricter than a near spelling, since without a cluster any other name may be a custom kind."""
    word = written.lower()
    names = resource.kind.lower(), resource.plural
    if word in (*names, *resource.short_names):
        return True
    has_own_prefix = written[1:] == resource.kind
    return not has_own_prefix and any(_is_one_slip_apart(word, name) for name in names)


def _is_slip_for_group(written: str, group: str) -> bool:
    """A kind of the same name in another project's group is no mistake, and only Kubernetes uses k8s.io."""
    is_cut_short = group.startswith(f"{written}.")
    is_near = written.endswith(".k8s.io") and group.endswith(".k8s.io") and bool(near(written, [group]))
    return is_cut_short or is_near or _is_one_slip_apart(written, group)


def _is_one_slip_apart(word: str, name: str) -> bool:
    start = next((index for index, (one, other) in enumerate(zip(word, name, strict=False)) if one != other), None)
    start = min(len(word), len(name)) if start is None else start
    rest, right = word[start:], name[start:]
    is_swap = rest[:2] == right[1::-1] and rest[2:] == right[2:]
    is_doubled = rest[1:] == right and rest[:1] == word[start - 1 : start]
    if is_swap or is_doubled:
        return True
    return len(name) >= _SHORTEST_WITH_A_WRONG_LETTER and (right[1:] in (rest, rest[1:]) or rest[1:] == right)
