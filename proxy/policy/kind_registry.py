"""The kinds of policy object that a cluster may hold."""

from typing import Final, NamedTuple

from proxy.control.settings import ClusterSettings

CLASSIC_GROUP: Final = "kyverno.io"
CEL_GROUP: Final = "policies.kyverno.io"


class PolicyKind(NamedTuple):
    group: str
    plural: str
    kind: str
    namespaced: bool
    versions: tuple[str, ...]
    """Those that we read, the best first. A CRD that serves none of them is read in its preferred version."""

    @property
    def is_exception(self) -> bool:
        return self.kind == "PolicyException"


_CEL_VERSIONS: Final = ("v1", "v1beta1", "v1alpha1")

RUN_KINDS: Final = (
    PolicyKind(CLASSIC_GROUP, "clusterpolicies", "ClusterPolicy", False, ("v1", "v2beta1")),
    PolicyKind(CLASSIC_GROUP, "policies", "Policy", True, ("v1", "v2beta1")),
    PolicyKind(CLASSIC_GROUP, "policyexceptions", "PolicyException", True, ("v2", "v2beta1")),
    PolicyKind(CLASSIC_GROUP, "globalcontextentries", "GlobalContextEntry", False, ("v2", "v2beta1", "v2alpha1")),
    PolicyKind(CEL_GROUP, "validatingpolicies", "ValidatingPolicy", False, _CEL_VERSIONS),
    PolicyKind(CEL_GROUP, "namespacedvalidatingpolicies", "NamespacedValidatingPolicy", True, _CEL_VERSIONS),
    PolicyKind(CEL_GROUP, "mutatingpolicies", "MutatingPolicy", False, _CEL_VERSIONS),
    PolicyKind(CEL_GROUP, "namespacedmutatingpolicies", "NamespacedMutatingPolicy", True, _CEL_VERSIONS),
    PolicyKind(CEL_GROUP, "policyexceptions", "PolicyException", True, _CEL_VERSIONS),
)

POLICY_KINDS: Final = (
    *RUN_KINDS,
    # Watched only to be refused or marked, or their enforcement would end unnoticed when Kyverno is removed.
    PolicyKind(CEL_GROUP, "imagevalidatingpolicies", "ImageValidatingPolicy", False, _CEL_VERSIONS),
    PolicyKind(CEL_GROUP, "namespacedimagevalidatingpolicies", "NamespacedImageValidatingPolicy", True, _CEL_VERSIONS),
)

POLICY_RESOURCES: Final = frozenset((kind.group, kind.plural) for kind in POLICY_KINDS)


def watched_kinds(settings: ClusterSettings) -> tuple[PolicyKind, ...]:
    """Exceptions to the policies of files count even without `cluster_policies`."""
    exceptions = bool(settings.exception_namespace)
    return tuple(kind for kind in POLICY_KINDS if settings.cluster_policies or (exceptions and kind.is_exception))
