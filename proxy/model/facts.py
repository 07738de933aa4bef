"""What a compiled rule says about itself, so that nothing above the compilers has to read a policy's text."""

from dataclasses import dataclass
from typing import Final, NamedTuple

from proxy.documents.fields import FieldPath
from proxy.model.lookup import ApiPath
from proxy.model.writes import WriteFacts
from proxy.values.kubernetes.selector import LabelTerm


class ApiRead(NamedTuple):
    """A call to the API server that a rule may make."""

    place: FieldPath
    """The field of the policy that asks for it."""
    path: ApiPath
    """Parts that only a request can tell hold `HOLE`."""
    method: str = "GET"
    cluster_wide: bool = False
    """Whether it needs rights in the whole cluster, even for a policy that is confined to a namespace."""


class NamespaceNeeds(NamedTuple):
    """What holds for the namespace of every request that a rule matches. To leave a part out is always safe."""

    labels: tuple[LabelTerm, ...] = ()
    """They say nothing about a request for a Namespace itself."""
    excluded_names: tuple[str, ...] = ()
    """As they were written, so one may be a pattern."""


ANY_NAMESPACE: Final = NamespaceNeeds()


@dataclass(frozen=True, slots=True, kw_only=True)
class RuleFacts:
    reads: tuple[ApiRead, ...] = ()
    lookup_names: tuple[str, ...] = ()
    """The names of its context entries that fetch."""
    namespaces: NamespaceNeeds = ANY_NAMESPACE
    idempotent: bool = False
    """Whether a mutation is known to change nothing more when it runs on its own result."""
    pins_images: bool = False
    """Whether it is the mutating twin of a rule that verifies images. It runs last, and has no verdict of its own."""
    cautions: tuple[tuple[FieldPath, str], ...] = ()
    """By field, what its compiler found to be weaker than it looks."""
    follows_scale: bool = False
    """Whether the rule is about replicas, so that it judges the `scale` of what it matches."""
    skips_deletes: bool = False
    """Whether its preconditions are known to hold for no DELETE, so that the API server need not send one."""
    writes: WriteFacts | None = None
    """Set for each of a policy's `write_rules`, and for no other rule."""


NO_FACTS: Final = RuleFacts()


class ScanFacts(NamedTuple):
    """What a whole policy says about scans and reports."""

    reported: bool
    scanned: bool
    """False if it turns `background` off, or if its rules need to know the requester."""
    reads_requester: bool
    reads_clock: bool
    comparing_rules: frozenset[str]
    """Those that read the old object, by the names that their author gave them."""
    digest: str
    """It changes when the policy is edited."""
