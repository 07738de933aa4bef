"""`mutate`: a strategic merge, a JSON patch, or loops of them."""

from functools import partial, reduce
from typing import Final

from proxy.documents.fields import Field
from proxy.lang.template.placeholders import shown
from proxy.model.result import Outcome, Status, mutation
from proxy.model.rule import Body
from proxy.model.scope import Scope
from proxy.policy.classic.foreach import compile_fold
from proxy.policy.environment import Environment
from proxy.rules.patch.json6902 import compile_json_patch
from proxy.rules.patch.json_patch import diff, same
from proxy.rules.patch.merge.compiler import Patcher, compile_merge
from proxy.values.json import Json

METHODS: Final = ("patchStrategicMerge", "patchesJson6902", "foreach")
_LOOP_FIELDS: Final = ("list", "order", "context", "preconditions")
_UNCHANGED: Final = Outcome(Status.SKIP, "no patches applied")


def compile_mutation(mutate: Field, env: Environment) -> Body:
    if mutate.only(*METHODS, "targets", "mutateExistingOnPolicyUpdate")["mutateExistingOnPolicyUpdate"].flag():
        raise mutate["mutateExistingOnPolicyUpdate"].error("it needs targets")
    patch = compile_patch(mutate, env)
    explain = env.names.explain

    def run(scope: Scope) -> Outcome | None:
        before = scope.object
        if type(before) is not dict or scope.request.operation == "DELETE":
            return None
        after = patch(before, scope)
        # `==` is quick but takes true for 1, so it can only rule out.
        if after is before or (after == before and same(after, before)):
            return _UNCHANGED
        if explain:
            scope.trace.extend(_describe(operation, scope) for operation in diff(before, after))
        return mutation(after)

    return run


def compile_patch(holder: Field, env: Environment) -> Patcher:
    methods = [name for name in METHODS if holder[name].value not in (None, "", [])]
    if len(methods) != 1:
        raise holder.error(f"needs exactly one of {', '.join(METHODS)}")
    field = holder[methods[0]]
    if methods == ["patchStrategicMerge"]:
        return compile_merge(field, env.names)
    if methods == ["patchesJson6902"]:
        return compile_json_patch(field, env.names)
    loops = [_compile_foreach(entry, env) for entry in field]
    if env.names.own_root == "target":  # `request.object` is the trigger, which no loop changes.
        return lambda resource, scope: reduce(lambda patched, loop: loop(patched, scope), loops, resource)
    return _in_turn(loops)


def _in_turn(loops: list[Patcher]) -> Patcher:
    """To each loop after the first, `request.object` is what the loops before it made."""
    if len(loops) == 1:
        return loops[0]

    def each_loop(resource: Json, scope: Scope) -> Json:
        for loop in loops:
            patched = loop(resource, scope)
            if patched is not resource:
                scope.replace_object(patched)
                resource = patched
        return resource

    def patch(resource: Json, scope: Scope) -> Json:
        return scope.supposing(partial(each_loop, resource), scope.request, scope.object, scope.request_value)

    return patch


def _compile_foreach(entry: Field, env: Environment) -> Patcher:
    entry.only(*_LOOP_FIELDS, *METHODS)
    if entry["patchStrategicMerge"] and not entry["order"]:
        # A merge puts new items first, so going backwards leaves them in the order of the list.
        entry = Field({**entry.value, "order": "Descending"}, entry.path)
    return compile_fold(entry, env, partial(compile_patch, entry))


def _describe(operation: Json, scope: Scope) -> str:
    # A key can be fetched data too.
    path = shown(operation["path"], scope.run.taint)
    value = f" = {shown(operation['value'], scope.run.taint)}" if "value" in operation else ""
    return f"patch: {operation['op']} {path}{value}"
