"""`mutate.targets`: a mutation of stored objects, which a request for another object sets off."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

from proxy.documents.fields import Field
from proxy.lang.template.authorship import requesters_inputs, requesters_parts
from proxy.lang.template.masking import given_values
from proxy.model.lookup import ApiPath
from proxy.model.result import Outcome
from proxy.model.rule import Body
from proxy.model.scope import Scope
from proxy.model.taint import FROM_CLUSTER, NO_EGRESS, SECRET
from proxy.model.writes import KindUse
from proxy.policy.classic.context import compile_context
from proxy.policy.classic.mutate import METHODS, compile_patch
from proxy.policy.classic.selection import NamePart, compile_selector
from proxy.policy.environment import Environment
from proxy.policy.writes.changes import TargetChanges
from proxy.policy.writes.stored import ServedKind, StoredObjects
from proxy.rules.conditions.compiler import compile_conditions
from proxy.values.json import Json, text_at
from proxy.values.wildcard import has_wildcard, matcher


def compile_target_mutation(mutate: Field, env: Environment) -> Body:
    mutate.only(*METHODS, "targets", "mutateExistingOnPolicyUpdate")
    entries = [_TargetEntry(entry, mutate, env) for entry in mutate["targets"]]

    def run(scope: Scope) -> Outcome:
        changes = TargetChanges(scope)
        for entry in entries:
            entry.run(scope, changes)
        return changes.outcome()

    return run


def _read_target(scope: Scope) -> Json:
    scope.run.mark(scope.run.parameter_taint)
    return scope.run.parameter


class _NamePattern:
    """A name or a namespace. Left out, it selects all. No text of a requester's widens it, be it `*` or empty."""

    def __init__(self, field: Field, env: Environment) -> None:
        self.part = NamePart(field, env)
        self._parts, self._inputs = requesters_parts(field, env.names), requesters_inputs(field, env.names)

    def read(self, scope: Scope) -> tuple[str, Callable[[str], bool]]:
        """The one name that it selects, if there is only one, and a test of a name."""
        if not self.part.outline:
            return "", lambda _: True
        text = self.part(scope)
        if has_wildcard(text) and not self._is_widened(scope):
            return "", matcher(text)
        return text, text.__eq__

    def _is_widened(self, scope: Scope) -> bool:
        has_pattern = any(has_wildcard(str(read(scope))) for read in self._parts)
        return has_pattern or "" in given_values(self._inputs, scope)


class _TargetEntry:
    def __init__(self, field: Field, mutate: Field, env: Environment) -> None:
        field.only("apiVersion", "kind", "namespace", "name", "uid", "selector", "context", "preconditions")
        self._stored = StoredObjects(env)
        self._api_version, self._kind = NamePart(field["apiVersion"], env), NamePart(field["kind"].required(), env)
        self._namespace, self._name = _NamePattern(field["namespace"], env), _NamePattern(field["name"], env)
        self._uid = _NamePattern(field["uid"], env)
        self._labels = compile_selector(field["selector"], env)
        kind, _, subresource = self._kind.outline.partition("/")
        if has_wildcard(kind):
            raise field["kind"].error("the kind of a target has no wildcard")
        namespace = self._namespace.part.outline
        use = KindUse(self._api_version.outline or "*", kind, namespace or self._stored.tenant, subresource)
        # Kyverno lets a namespaced policy use a variable here. Its value is checked when the rule runs.
        self._stored.check(
            field, use._replace(namespace=self._stored.tenant) if "{{" in field["namespace"].text() else use
        )
        env.recorder.note_write(
            use._replace(namespace=self._stored.tenant or ("" if has_wildcard(namespace) else namespace))
        )
        names = replace(env.names.with_entry("target", _read_target), own_root="target")
        env = compile_context(field["context"], env.with_names(names))
        wanted = field["preconditions"]
        # They select targets as the name does, so no wildcard of the requester's may make them hold.
        self._wanted = compile_conditions(wanted, env.names, excuses=True) if wanted.value else None
        self._patch = compile_patch(mutate, env)

    def run(self, scope: Scope, changes: TargetChanges) -> None:
        name, _, subresource = self._kind(scope).partition("/")
        kind = self._stored.served(scope, self._api_version(scope) or "*", name)
        # A Secret's data may go back into that Secret, but not out in a call.
        marks = FROM_CLUSTER | (NO_EGRESS | SECRET if kind.resource == "secrets" else 0)
        _, has_uid = self._uid.read(scope)
        for found in list(self._select(scope, kind, changes.missing)):
            if not has_uid(text_at(found, "metadata", "uid")):
                continue
            path = kind.path(text_at(found, "metadata", "namespace"), text_at(found, "metadata", "name"))
            path = path._replace(subresource=subresource)
            # Of the subresources that can be written, only `scale` has an object of its own.
            target = self._stored.get(scope, "targets", kind, path) if subresource == "scale" else found
            if target is not None:
                changes.visit(path, target, partial(self._change, scope, marks))

    def _select(self, scope: Scope, kind: ServedKind, missing: list[ApiPath]) -> Iterator[Json]:
        namespace, in_namespace = self._namespace.read(scope)
        name, is_named = self._name.read(scope)
        namespace, labels = namespace or self._stored.tenant, self._labels(scope)
        if name and not labels and (namespace or not kind.namespaced):
            path = kind.path(namespace, name)
            if (found := self._stored.get(scope, "targets", kind, path)) is None:
                missing.append(path)
            else:
                yield found
            return
        for item in self._stored.list(scope, "targets", kind, namespace, labels):
            is_placed = not kind.namespaced or in_namespace(text_at(item, "metadata", "namespace"))
            if is_placed and is_named(text_at(item, "metadata", "name")):
                yield item

    def _change(self, scope: Scope, marks: int, target: Json) -> Json:
        scope.run.take_parameter(target, marks)
        return self._patch(target, scope) if self._wanted is None or self._wanted(scope) else target
