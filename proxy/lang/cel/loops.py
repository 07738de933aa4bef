"""The code of a comprehension: it keeps to the deadline, and asks for the lookups of all its elements at once."""

from contextlib import nullcontext
from typing import TYPE_CHECKING

from proxy.lang.cel import containers
from proxy.lang.cel.tree import CelNode, Fold, Op
from proxy.model.build_budget import ITEM, SLOT, build
from proxy.model.errors import Pending
from proxy.model.lookup import Lookup
from proxy.model.scope import SPEND_SOURCE, Scope

if TYPE_CHECKING:
    from proxy.lang.cel.emitter import CelEmitter

_START = {Fold.ALL: "True", Fold.EXISTS: "False", Fold.EXISTS_ONE: "0", Fold.LIST: "[]"}
_UNCOUNTED_ITEMS = 16
"""Of a list that is built once in a run. An expression has too few of those for them to add up to much."""


def emit_loop(emitter: "CelEmitter", node: CelNode) -> str:
    fold, variables = node.value
    source, test, element = node.parts
    items = emitter.value(source)
    if len(variables) == 2:
        items = emitter.call(containers.pairs, items)
    elif source.kind is not list:
        items = f"({items} if type({items}) is list else {emitter.call(containers.keys, items)})"
    names = [emitter.variable() for _ in variables]
    repeats = emitter.may_repeat
    emitter.names.update(zip(variables, names, strict=True))
    result = emitter.assign(_START.get(fold, "{}"))
    # `all` and `exists` treat the errors of their elements as `&&` and `||` do.
    error = emitter.assign("None") if fold in (Fold.ALL, Fold.EXISTS) else ""
    wanted = emitter.assign("{}") if test.fetches or element.fetches else ""

    with emitter.block(f"for {', '.join(names)} in {items}"):
        emitter.line(SPEND_SOURCE.format(steps=1 + (test.size + element.size) // 16))
        emitter.line("if scope.fuel < 0: scope.check()")
        with emitter.block("try") if error or wanted else nullcontext():
            _emit_step(emitter, node, result, names[0], repeats)
        if wanted:
            gather = emitter.call(_gather, "scope", wanted, "pending")
            emitter.line(f"except {emitter.const(Pending)} as pending: {gather}")
        if error:
            emitter.keep_error(error)
        elif wanted:
            # An earlier element that is still waiting may fail first, or be refused.
            with emitter.block("except Exception"):
                emitter.line(f"if {wanted}: break")
                emitter.line("raise")

    for variable in variables:
        del emitter.names[variable]
    if wanted:
        emitter.line(f"if {wanted}: raise {emitter.call(Pending, f'list({wanted})')}")
    if error:
        emitter.line(f"if {error} is not None and {result} is {_START[fold]}: raise {error}")
    return emitter.assign(f"{result} == 1") if fold is Fold.EXISTS_ONE else result


def _emit_step(emitter: "CelEmitter", node: CelNode, result: str, key: str, repeats: bool) -> None:
    fold, _ = node.value
    _, test, element = node.parts
    passes = emitter.test(test)
    if fold is Fold.ALL:
        emitter.line(f"if not {passes}: {result} = False; break")
    elif fold is Fold.EXISTS:
        emitter.line(f"if {passes}: {result} = True; break")
    elif fold is Fold.EXISTS_ONE:
        emitter.line(f"if {passes}: {result} += 1")
    else:
        with emitter.block(f"if {passes}"):
            # Small strings and lists are not counted where they are made, so each operation may have made one.
            size = SLOT if fold is Fold.LIST and element.op is Op.LOCAL else ITEM * element.size
            counted = emitter.call(build, "scope", str(size))
            is_counted = repeats or fold is not Fold.LIST
            emitter.line(counted if is_counted else f"if len({result}) >= {_UNCOUNTED_ITEMS}: {counted}")
            value = emitter.value(element)
            if fold is Fold.LIST:
                emitter.line(f"{result}.append({value})")
            elif fold is Fold.MAP:
                emitter.line(emitter.call(containers.put, result, key, value))
            else:
                emitter.line(emitter.call(containers.put_all, "scope", result, value))


def _gather(scope: Scope, wanted: dict[Lookup, None], pending: Pending) -> None:
    wanted.update(dict.fromkeys(pending.lookups))
    scope.check_lookup_count(len(wanted))
