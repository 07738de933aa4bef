"""`generate`: objects from `data`, copies by `clone` and `cloneList`, or loops of them."""

from collections.abc import Callable, Iterator
from typing import Final

from proxy.documents.fields import Field
from proxy.lang.template.placeholders import compile_value, has_variables
from proxy.model.errors import EvaluationError
from proxy.model.lookup import ApiPath
from proxy.model.result import Outcome
from proxy.model.rule import Body
from proxy.model.scope import Scope
from proxy.model.writes import KindUse, WantedObject
from proxy.policy.classic.foreach import Loop
from proxy.policy.classic.selection import NamePart, compile_selector
from proxy.policy.environment import Environment
from proxy.policy.match.kind_pattern import parse_kind
from proxy.policy.writes.objects import check_written_data, copy_of, generating, placed
from proxy.policy.writes.stored import StoredObjects, api_version_of, is_namespaced
from proxy.rules.anchor import anchor_of
from proxy.values.json import text_at, type_name
from proxy.values.wildcard import has_wildcard

_Step = Callable[[Scope, list[WantedObject], list[ApiPath]], None]
"""Adds to the objects that are wanted, and to the sources that are missing."""

_FLAGS: Final = ("synchronize", "generateExisting", "orphanDownstreamOnPolicyDelete")
_PATTERN_FIELDS: Final = ("apiVersion", "kind", "namespace", "name", "uid", "data", "clone", "cloneList")


def compile_generation(generate: Field, env: Environment) -> Body:
    generate.only(*_FLAGS, *_PATTERN_FIELDS, "foreach")
    if generate["foreach"].value:
        for name in _PATTERN_FIELDS:
            if generate[name].value:
                raise generate[name].error("with foreach, this field belongs in each entry")
        steps = [_compile_foreach(entry, env) for entry in generate["foreach"]]
    else:
        steps = [_Pattern(generate, env).step]

    def run(scope: Scope) -> Outcome:
        objects: list[WantedObject] = []
        missing: list[ApiPath] = []
        for step in steps:
            step(scope, objects, missing)
        return generating(objects, missing)

    return run


def _compile_foreach(entry: Field, env: Environment) -> _Step:
    loop = Loop(entry.only("list", "context", "preconditions", *_PATTERN_FIELDS), env)
    step = _Pattern(entry, loop.env).step

    def each(scope: Scope, objects: list[WantedObject], missing: list[ApiPath]) -> None:
        loop.run(scope, lambda scope: step(scope, objects, missing))

    return each


class _Pattern:
    """What to generate: the fields that a rule and an entry of its `foreach` share."""

    def __init__(self, field: Field, env: Environment) -> None:
        self._field, self._env, self._stored = field, env, StoredObjects(env)
        self._namespace = NamePart(field["namespace"], env)
        if sum(bool(field[name].value) for name in ("data", "clone", "cloneList")) > 1:
            raise field.error("use only one of data, clone and cloneList")
        self.step = self._clone_list(field["cloneList"]) if field["cloneList"].value else self._single()

    def _single(self) -> _Step:
        field, env, stored = self._field, self._env, self._stored
        api_version, kind, name = (NamePart(field[key].required(), env) for key in ("apiVersion", "kind", "name"))
        # Kyverno accepts `Kind/subresource` here, and makes the object itself.
        use = KindUse(api_version.outline, kind.outline.partition("/")[0], self._namespace.outline)
        self._declare(field["namespace"], use, cloned=False)
        if field["clone"].value:
            clone = field["clone"].only("namespace", "name")
            source_namespace, source_name = NamePart(clone["namespace"], env), NamePart(clone["name"].required(), env)
            self._declare(clone["namespace"], use._replace(namespace=source_namespace.outline), cloned=True)
        else:
            read = compile_value(_without_anchors(field["data"]), env.names)

        def render(scope: Scope, objects: list[WantedObject], missing: list[ApiPath]) -> None:
            served = stored.served(scope, api_version(scope), kind(scope).partition("/")[0])
            content, marks = scope.traced(read)
            check_written_data(served, marks)
            content = {} if content is None else content
            objects.append(WantedObject(placed(scope, stored, served, self._namespace(scope), name(scope), content)))

        def copy(scope: Scope, objects: list[WantedObject], missing: list[ApiPath]) -> None:
            served = stored.served(scope, api_version(scope), kind(scope).partition("/")[0])
            path = served.path(source_namespace(scope), source_name(scope))
            if not path.name or (source_namespace.outline and served.namespaced and not path.namespace):
                raise EvaluationError("a variable leaves the name or the namespace of the source empty")
            source = stored.get(scope, "clone", served, path)
            if source is None:
                missing.append(path)
            else:
                objects += copy_of(scope, stored, served, self._namespace(scope), name(scope), source)

        return copy if field["clone"].value else render

    def _clone_list(self, clone_list: Field) -> _Step:
        env, stored = self._env, self._stored
        for key in ("name", "kind"):
            if self._field[key].value:
                raise self._field[key].error("with cloneList, each copy has the kind and the name of its source")
        clone_list.only("kinds", "namespace", "selector")
        source_namespace = NamePart(clone_list["namespace"], env)
        labels = compile_selector(clone_list["selector"], env)
        uses = list(_listed_kinds(clone_list["kinds"], self._namespace.outline))
        for use in uses:
            self._declare(self._field["namespace"], use, cloned=False)
            self._declare(clone_list["namespace"], use._replace(namespace=source_namespace.outline), cloned=True)

        def copy_all(scope: Scope, objects: list[WantedObject], missing: list[ApiPath]) -> None:
            origin, namespace = source_namespace(scope), self._namespace(scope)
            for use in uses:
                served = stored.served(scope, use.api_version, use.kind)
                if served.namespaced and not origin:
                    raise EvaluationError("cloneList needs the namespace of its sources")
                for source in stored.list(scope, "cloneList", served, origin, labels(scope)):
                    objects += copy_of(scope, stored, served, namespace, text_at(source, "metadata", "name"), source)

        return copy_all

    def _declare(self, namespace: Field, use: KindUse, *, cloned: bool) -> None:
        self._stored.check(namespace, use)
        namespaced = is_namespaced(use.api_version, use.kind)
        if namespaced and not use.namespace:
            raise namespace.error(f"{use.kind} has a namespace, so this field is required")
        if namespaced is False and use.namespace and not cloned:
            raise namespace.error(f"{use.kind} has no namespace")
        self._env.recorder.note_write(use, cloned=cloned)


def _listed_kinds(kinds: Field, namespace: str) -> Iterator[KindUse]:
    if not kinds.value:
        raise kinds.error("name at least one kind")
    for item in kinds:
        try:
            pattern = parse_kind(item.text())
        except ValueError as error:
            raise item.error(str(error)) from None
        if has_wildcard(pattern.kind) or pattern.subresource or has_variables(item.value):
            raise item.error("a kind to clone has no wildcard, variable or subresource")
        yield KindUse(api_version_of(pattern.group, pattern.version), pattern.kind, namespace)


def _without_anchors(data: Field) -> Field:
    """An anchor would become a key of the object. A generated policy may of course hold some of its own."""
    if data and type(data.value) is not dict and not has_variables(data.value):
        raise data.error(f"expected a map, found {type_name(data.value)}")
    places = [data]
    for place in places:
        if type(place.value) is list:
            places += place
        elif type(place.value) is dict:
            for key in place.value.keys() - {"rules"}:
                if "{{" not in key and anchor_of(key):
                    raise place[key].error("anchors mean nothing in an object to generate")
                places.append(place[key])
    return data
