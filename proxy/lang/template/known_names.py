"""Refusing, at load, a variable that nothing defines."""

import re
from collections.abc import Collection, Iterator
from typing import Final, NamedTuple

from proxy.lang.jmespath.emitter import Use
from proxy.lang.jmespath.errors import UnknownVariable
from proxy.values.json import Json, list_at, text_at
from proxy.values.suggest import suggestion

ELEMENT: Final = re.compile(r"element(?P<index>Index)?(?P<level>[0-9]{0,3})")

_MEANT_AS_NULL: Final = ("null", "")
_REQUEST_MEMBERS: Final = ("object", "oldObject", "userInfo", "operation")
_OTHER_MEMBERS: Final = (
    *("uid", "kind", "resource", "subResource", "requestKind", "requestResource", "requestSubResource"),
    *("name", "namespace", "dryRun", "options", "roles", "clusterRoles"),
)


class NameCheck(NamedTuple):
    """What may be read beside the variables that are visible."""

    given: frozenset[str] = frozenset()
    """Names that a values file or `--set` defines."""
    declared: frozenset[str] = frozenset()
    """The names of all context entries of the policy, visible here or not."""
    has_fallback: bool = False
    """Whether the place does without a value that fails, as a message and an entry with a `default` do."""
    is_open: bool = False
    """Whether there may be context entries that we do not know yet."""

    def refuse_unknown(self, path: tuple[str, ...], use: Use, visible: Collection[str], *, in_loop: bool) -> None:
        """The path starts with a name that is not visible. Raises UnknownVariable, unless a policy can work so."""
        name = path[0]
        if name in self.given or (self.is_open and not _is_misspelt_request(path)):
            return
        is_element = ELEMENT.fullmatch(name) is not None
        is_out_of_reach = name in self.declared or (is_element and in_loop)
        if is_out_of_reach and (use is not Use.REQUIRED or self.has_fallback):
            return
        if name in _MEANT_AS_NULL and use is not Use.REQUIRED:
            return
        near = suggestion(name, [*visible, *sorted(self.given)])
        if use is Use.FALLBACK and not (near or is_element):
            return
        if is_element:
            near = "; too few foreach loops enclose this place" if in_loop else "; it exists only inside a foreach"
        elif is_out_of_reach:
            near = "; a context entry is seen only after it, in its own rule or loop"
        elif name in ("true", "false", "null"):
            near = f"; write the literal as `{name}`"
        raise UnknownVariable(f'unknown variable "{name}"{near}')


def refuse_misspelt_member(member: str) -> None:
    """Before `||` it would read as absent, and the rule would pass everything. A values file may add other members."""
    known = (*_REQUEST_MEMBERS, *_OTHER_MEMBERS)
    if member not in known and (near := suggestion(member, known)):
        raise UnknownVariable(f'the request has no "{member}"{near}')


def _is_misspelt_request(path: tuple[str, ...]) -> bool:
    is_its_length = abs(len(path[0]) - len("request")) <= 1
    return len(path) > 1 and path[1] in _REQUEST_MEMBERS and is_its_length and bool(suggestion(path[0], ["request"]))


def declared_names(value: Json) -> Iterator[str]:
    """The names of the context entries in a policy's spec, or in a part of it."""
    if type(value) is list:
        for item in value:
            yield from declared_names(item)
    elif type(value) is dict:
        yield from (text_at(entry, "name") for entry in list_at(value, "context"))
        for key in ("rules", "validate", "mutate", "generate", "targets", "foreach"):
            yield from declared_names(value.get(key))
