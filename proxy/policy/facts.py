"""Gathers the facts of each rule while its parts compile."""

import re
from dataclasses import replace
from typing import Final

from proxy.documents.fields import Field, FieldPath
from proxy.model.facts import ANY_NAMESPACE, NO_FACTS, ApiRead, RuleFacts
from proxy.model.lookup import HOLE, ApiPath
from proxy.model.rule import Policy
from proxy.model.writes import KindUse
from proxy.values.json import Json

_NAMESPACE: Final = ApiPath("", "v1", "namespaces", name=HOLE)
_ROLE_BINDINGS: Final = ApiPath("rbac.authorization.k8s.io", "v1", "clusterrolebindings")
_REPLICAS: Final = re.compile(r"replicas\b")


class FactRecorder:
    """One for a policy. The compiler of a part tells it what that part will fetch."""

    __slots__ = ("_cautions", "_cloned", "_lookup_names", "_reads", "_written")

    def __init__(self) -> None:
        self._reads: list[ApiRead] | None = []
        self._lookup_names: list[str] | None = []
        self._cautions: tuple[tuple[FieldPath, str], ...] = ()
        self._written: tuple[KindUse, ...] = ()
        self._cloned: tuple[KindUse, ...] = ()

    def note_read(self, read: ApiRead) -> None:
        if self._reads is not None:
            self._reads.append(read)

    def note_namespace_read(self, place: FieldPath) -> None:
        self.note_read(ApiRead(place, _NAMESPACE))

    def note_roles_read(self, place: FieldPath) -> None:
        self.note_read(ApiRead(place, _ROLE_BINDINGS, cluster_wide=True))

    def note_warning(self, field: Field, message: str) -> None:
        if self._reads is not None:
            self._cautions += ((field.path, message),)

    def note_lookup(self, name: str) -> None:
        if self._lookup_names is not None:
            self._lookup_names.append(name)

    def note_write(self, use: KindUse, *, cloned: bool = False) -> None:
        """With `cloned`, the rule only reads these objects, to copy them."""
        if cloned:
            self._cloned += (use,)
        else:
            self._written += (use,)

    def take(self, known: RuleFacts = NO_FACTS) -> RuleFacts:
        """`known`, with what has been noted since the last call."""
        if known.writes is not None and (self._written or self._cloned):
            written, cloned = (tuple(dict.fromkeys(uses)) for uses in (self._written, self._cloned))
            known = replace(known, writes=replace(known.writes, written=written, cloned=cloned))
            self._written = self._cloned = ()
        if self._cautions:
            known, self._cautions = replace(known, cautions=(*known.cautions, *self._cautions)), ()
        if not (self._reads or self._lookup_names):
            return known
        reads = tuple(dict.fromkeys((*known.reads, *(self._reads or ()))))
        names = (*known.lookup_names, *(self._lookup_names or ()))
        self._reads, self._lookup_names = [], []
        return replace(known, reads=reads, lookup_names=names)

    def finish(self, policy: Policy) -> Policy:
        """Later notes are dropped: they come from copies of these rules, which compile at their first request."""
        self._reads = self._lookup_names = None
        for rule in policy.rules:
            if policy.problems and rule.facts.namespaces != ANY_NAMESPACE:
                # A broken rule may match more than it says.
                rule.facts = replace(rule.facts, namespaces=ANY_NAMESPACE)
            if rule.facts == NO_FACTS:
                rule.facts = NO_FACTS  # Most rules have nothing to say, and share this one.
        return policy


def mentions_replicas(written: Json) -> bool:
    """Whether a rule, as it is written, may read or set the field that `scale` changes.

    It goes by the word, as docs/updates.md promises, since a path to the field can be put together at run time.
    """
    values = [written]
    for value in values:
        if type(value) is dict:
            values += value
            values += value.values()
        elif type(value) is list:
            values += value
        elif type(value) is str and "replicas" in value and _REPLICAS.search(value):
            return True
    return False
