"""The one table of policy kinds. Loading, watching, `check --cluster` and the chart's CRDs all follow it."""

from enum import Enum, auto
from typing import Final, NamedTuple, Protocol

from proxy.values.kubernetes.plurals import plural_of

CLASSIC_GROUP: Final = "kyverno.io"
CEL_GROUP: Final = "policies.kyverno.io"
KUBERNETES_GROUP: Final = "admissionregistration.k8s.io"
KYVERNO_GROUPS: Final = (CLASSIC_GROUP, CEL_GROUP)


class Compiler(Enum):
    """`dispatch` imports each one when a document first needs it."""

    CLASSIC_POLICY = auto()
    CLASSIC_EXCEPTION = auto()
    CLEANUP_POLICY = auto()
    GLOBAL_ENTRY = auto()
    CEL_POLICY = auto()
    GENERATING_POLICY = auto()
    DELETING_POLICY = auto()
    CEL_EXCEPTION = auto()
    ADMISSION_POLICY = auto()
    ADMISSION_BINDING = auto()


class PolicyKind(NamedTuple):
    group: str
    kind: str
    compiler: Compiler | None
    """None for a kind that is refused as not supported."""
    namespaced: bool = False
    versions: tuple[str, ...] = ()
    """Those that we watch, the best first. A CRD that serves none of them is read in its preferred version. A kind
    that has none is not watched."""
    accepted_versions: tuple[str, ...] = ()
    """Those that a document may have."""

    @property
    def plural(self) -> str:
        return plural_of(self.kind)

    @property
    def is_exception(self) -> bool:
        return self.compiler in (Compiler.CLASSIC_EXCEPTION, Compiler.CEL_EXCEPTION)


_V1: Final = ("v1", "v2beta1")
_V2: Final = ("v2", "v2beta1", "v2alpha1")
_CEL: Final = ("v1", "v1beta1", "v1alpha1")
_CEL_ACCEPTED: Final = _CEL[::-1]

ALL_KINDS: Final = (
    PolicyKind(CLASSIC_GROUP, "ClusterPolicy", Compiler.CLASSIC_POLICY, False, _V1, _V1),
    PolicyKind(CLASSIC_GROUP, "Policy", Compiler.CLASSIC_POLICY, True, _V1, _V1),
    PolicyKind(CLASSIC_GROUP, "PolicyException", Compiler.CLASSIC_EXCEPTION, True, ("v2", "v2beta1"), _V2),
    PolicyKind(CLASSIC_GROUP, "GlobalContextEntry", Compiler.GLOBAL_ENTRY, False, _V2, _V2),
    PolicyKind(CLASSIC_GROUP, "ClusterCleanupPolicy", Compiler.CLEANUP_POLICY, False, ("v2", "v2beta1"), _V2),
    PolicyKind(CLASSIC_GROUP, "CleanupPolicy", Compiler.CLEANUP_POLICY, True, ("v2", "v2beta1"), _V2),
    PolicyKind(CEL_GROUP, "ValidatingPolicy", Compiler.CEL_POLICY, False, _CEL, _CEL_ACCEPTED),
    PolicyKind(CEL_GROUP, "NamespacedValidatingPolicy", Compiler.CEL_POLICY, True, _CEL, _CEL_ACCEPTED),
    PolicyKind(CEL_GROUP, "MutatingPolicy", Compiler.CEL_POLICY, False, _CEL, _CEL_ACCEPTED),
    PolicyKind(CEL_GROUP, "NamespacedMutatingPolicy", Compiler.CEL_POLICY, True, _CEL, _CEL_ACCEPTED),
    PolicyKind(CEL_GROUP, "PolicyException", Compiler.CEL_EXCEPTION, True, _CEL, _CEL_ACCEPTED),
    PolicyKind(CEL_GROUP, "GeneratingPolicy", Compiler.GENERATING_POLICY, False, _CEL, _CEL_ACCEPTED),
    PolicyKind(CEL_GROUP, "NamespacedGeneratingPolicy", Compiler.GENERATING_POLICY, True, _CEL, _CEL_ACCEPTED),
    PolicyKind(CEL_GROUP, "DeletingPolicy", Compiler.DELETING_POLICY, False, _CEL, _CEL_ACCEPTED),
    PolicyKind(CEL_GROUP, "NamespacedDeletingPolicy", Compiler.DELETING_POLICY, True, _CEL, _CEL_ACCEPTED),
    PolicyKind(CEL_GROUP, "ImageValidatingPolicy", Compiler.CEL_POLICY, False, _CEL, _CEL_ACCEPTED),
    PolicyKind(CEL_GROUP, "NamespacedImageValidatingPolicy", Compiler.CEL_POLICY, True, _CEL, _CEL_ACCEPTED),
    # The API server runs its own kinds, so they are read only from the files of `apply`, `test` and `check`.
    *(
        PolicyKind(KUBERNETES_GROUP, kind, compiler, accepted_versions=_CEL_ACCEPTED)
        for kind, compiler in (
            ("ValidatingAdmissionPolicy", Compiler.ADMISSION_POLICY),
            ("MutatingAdmissionPolicy", Compiler.ADMISSION_POLICY),
            ("ValidatingAdmissionPolicyBinding", Compiler.ADMISSION_BINDING),
            ("MutatingAdmissionPolicyBinding", Compiler.ADMISSION_BINDING),
        )
    ),
)

POLICY_KINDS: Final = tuple(kind for kind in ALL_KINDS if kind.versions)
"""The kinds that are watched in a cluster."""
RUN_KINDS: Final = tuple(kind for kind in POLICY_KINDS if kind.compiler)
"""The watched kinds that run. The chart has a CRD for each."""
POLICY_RESOURCES: Final = frozenset((kind.group, kind.plural) for kind in POLICY_KINDS)
CLASSIC_POLICY_KINDS: Final = frozenset(kind.kind for kind in ALL_KINDS if kind.compiler is Compiler.CLASSIC_POLICY)

_BY_NAME: Final = {(kind.group, kind.kind): kind for kind in ALL_KINDS}


def find_kind(group: str, kind: str) -> PolicyKind | None:
    return _BY_NAME.get((group, kind))


def is_kyverno_policy_kind(group: str, kind: str, *, only_exceptions: bool = False) -> bool:
    """A policy kind of a later Kyverno counts too, so that its objects are reported and not passed over."""
    known = find_kind(group, kind)
    if only_exceptions:
        return known is not None and known.is_exception
    return group in KYVERNO_GROUPS and (known is not None or kind.endswith("Policy"))


class WatchSettings(Protocol):
    @property
    def cluster_policies(self) -> bool: ...

    @property
    def exception_namespace(self) -> tuple[str, ...]: ...


def watched_kinds(settings: WatchSettings) -> tuple[PolicyKind, ...]:
    """Exceptions to the policies of files count even without `cluster_policies`."""
    exceptions = bool(settings.exception_namespace)
    return tuple(kind for kind in POLICY_KINDS if settings.cluster_policies or (exceptions and kind.is_exception))
