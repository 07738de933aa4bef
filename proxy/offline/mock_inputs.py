"""What stands in for a cluster: Kyverno's values, user info, context and cluster resource files."""

import re
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Final, NamedTuple

from proxy.documents.fields import Field
from proxy.documents.files import Document, InputError
from proxy.model.lookup import Lookup, Reply
from proxy.model.request import OPERATIONS
from proxy.offline.file_lookups import bare_namespace
from proxy.offline.input_files import InputFiles, any_case, checked_resource, fields_of
from proxy.offline.static_discovery import split_api_version
from proxy.values.json import Json, map_at
from proxy.values.suggest import suggestion

_HEADER: Final = ("apiVersion", "kind", "metadata")
_KEY_PART: Final = re.compile(r'"([^"]*)"|([^.]+)')
_IMAGE_FIELDS: Final = (
    *("image", "resolvedImage", "registry", "repository", "tag", "digest", "imageIndex", "manifest", "config"),
)
_MAX_KEY_PARTS: Final = 100
# Kyverno gives rules the last two in background scans, and test files use them.
_OPERATION_VALUES: Final = (*OPERATIONS, "BACKGROUND", "")

Variables = dict[str, Json]


class TargetResource(NamedTuple):
    """The resource that an object of some kind is sent to."""

    group: str
    version: str
    resource: str
    name: str


def overlay(base: Json, given: Json) -> Json:
    """`given` laid over `base`, map by map."""
    if type(base) is not dict or type(given) is not dict:
        return given
    return {**base, **{key: overlay(base.get(key), value) for key, value in given.items()}}


def nested(flat: Mapping[str, Json]) -> Variables:
    """`{"a.b": 1}` as `{"a": {"b": 1}}`. A part in double quotes may hold dots."""
    tree: Variables = {}
    made = {id(tree)}
    for key, value in flat.items():
        *parents, last = [quoted or bare for quoted, bare in _KEY_PART.findall(key)] or [""]
        if len(parents) >= _MAX_KEY_PARTS:
            raise InputError(f"the variable {key[:40]}... has more than {_MAX_KEY_PARTS} parts")
        place = tree
        for part in parents:
            if id(place.get(part)) not in made:
                place[part] = dict(map_at(place, part))
                made.add(id(place[part]))
            place = place[part]
        place[last] = overlay(place.get(last), value)
    return tree


def operation_problem(variables: Variables) -> str:
    operation = map_at(variables, "request").get("operation", "")
    if operation in _OPERATION_VALUES:
        return ""
    return f"request.operation must be one of {', '.join(OPERATIONS)}{suggestion(str(operation), OPERATIONS)}"


def _variables(field: Field) -> Variables:
    variables = nested(field.mapping())
    if problem := operation_problem(variables):
        raise field["request.operation"].error(problem)
    return variables


class MockInputs:
    def __init__(self, inputs: InputFiles) -> None:
        self._inputs = inputs
        self.everywhere: Variables = {}
        self.forced: Variables = {}
        """From `--set`. They win over the files."""
        self.by_resource: dict[tuple[str, str], Variables] = {}
        """By the names of a policy and a resource."""
        self.by_rule: dict[tuple[str, str], Variables] = {}
        self.by_element: dict[tuple[str, str], dict[str, list[Json]]] = {}
        self.subresources: dict[tuple[str, str, str], TargetResource] = {}
        """By the group, version and kind of the object."""
        self.requester: dict[str, Json] = {}
        """Fields of the request."""
        self.objects: list[Json] = []
        self.images: dict[str, Json] = {}
        """What `image.GetMetadata` gives, by reference."""
        self.has_cluster_objects = False
        """Whether there are objects for lookups to read, beyond the Namespaces of a values file."""
        self.reply_to: Callable[[Lookup], Reply | None] | None = None
        """Gives the answer that a test file has for a lookup."""

    def names(self) -> frozenset[str]:
        """Every variable that is given for some rule or resource."""
        tables = [self.everywhere, self.forced, *self.by_resource.values(), *self.by_rule.values()]
        return frozenset().union(*tables, *map(nested, self.by_element.values()))

    def add_values(self, document: Document) -> None:
        with fields_of(document) as root:
            root = any_case(
                root, *_HEADER, "globalValues", "policies", "namespaceSelector", "namespaces", "subresources"
            )
            self.everywhere = overlay(self.everywhere, _variables(root["globalValues"]))
            for policy in root["policies"]:
                self._add_policy_values(any_case(policy, "name", "resources", "rules"))
            for entry in root["namespaceSelector"]:
                entry = any_case(entry, "name", "labels")
                self.objects.append(bare_namespace(entry["name"].required().text(), _labels(entry["labels"])))
            for entry in root["namespaces"]:
                metadata = entry["metadata"]
                bare = bare_namespace(metadata["name"].required().text(), _labels(metadata["labels"]))
                self.objects.append(overlay(entry.value, bare))
            for entry in root["subresources"]:
                self._add_subresource(any_case(entry, "subresource", "parentResource"))

    def _add_policy_values(self, policy: Field) -> None:
        name = policy["name"].required().text()
        for resource in policy["resources"]:
            resource = any_case(resource, "name", "values")
            key = name, resource["name"].required().text()
            self.by_resource[key] = overlay(self.by_resource.get(key), _variables(resource["values"]))
        for rule in policy["rules"]:
            rule = any_case(rule, "name", "values", "foreachValues")
            key = name, rule["name"].required().text()
            self.by_rule[key] = overlay(self.by_rule.get(key), _variables(rule["values"]))
            if lists := rule["foreachValues"].mapping():
                self.by_element[key] = {each: [item.value for item in rule["foreachValues"][each]] for each in lists}

    def _add_subresource(self, entry: Field) -> None:
        child, parent = entry["subresource"], entry["parentResource"]
        resource, _, name = child["name"].text().partition("/")
        if not (resource and name):
            raise child["name"].error('expected a resource and a subresource, such as "pods/exec"')
        key = child["group"].text(), child["version"].required().text(), child["kind"].required().text()
        self.subresources[key] = TargetResource(
            parent["group"].text(), parent["version"].required().text(), resource, name
        )

    def add_user(self, path: Path | str) -> None:
        with fields_of(self._inputs.single(path)) as root:
            root = any_case(root, *_HEADER, "userInfo", "roles", "clusterRoles", "dryRun", "synchronize")
            user = any_case(root["userInfo"], "username", "uid", "groups", "extra")
            user["username"].text()
            user["groups"].texts()
            self.requester = {
                "userInfo": user.mapping(),
                "roles": root["roles"].texts(),
                "clusterRoles": root["clusterRoles"].texts(),
                "dryRun": root["dryRun"].flag(),
            }

    def add_replies(self, test: Field, read_files: Callable[[Field], list[Json]]) -> None:
        if test["apiCallResponses"].value or test["globalContextEntries"].value:
            from proxy.offline.mock_replies import MockReplies

            replies = MockReplies()
            for response in test["apiCallResponses"]:
                replies.add_response(response)
            for entry in test["globalContextEntries"]:
                replies.add_entry(entry, read_files)
            self.reply_to, self.has_cluster_objects = replies.answer, True

    def add_cluster_objects(self, paths: Iterable[Path | str]) -> None:
        """From Context and ClusterResource documents, and from plain objects."""
        for document in self._inputs.documents(paths):
            self.has_cluster_objects = True
            resource = checked_resource(document).value
            if split_api_version(resource["apiVersion"]).group != "cli.kyverno.io":
                self.objects.append(resource)
                continue
            with fields_of(document) as root:
                spec = root.only(*_HEADER, "spec")["spec"].only("resources", "crds", "images")
                for image in spec["images"]:
                    self.images[image.only(*_IMAGE_FIELDS)["image"].required().text()] = image.value
                self.objects += (checked_resource(document.part(*each.path)).value for each in spec["resources"])
                folder = Path(document.source).parent
                self.objects += self._inputs.resources(folder / each for each in spec["crds"].texts())


def _labels(field: Field) -> dict[str, str]:
    """Kyverno reads an unquoted `true` or `1` here as text."""
    return {key: value if type(value) is str else str(value).lower() for key, value in field.mapping().items()}
