"""Resources that are questions to the API server, and are never stored.

A webhook that matches one sits in the path of authentication, authorization or scheduling, and may call itself.
"""

from typing import Final, NamedTuple


class VirtualResource(NamedTuple):
    group: str
    version: str
    plural: str


_ACCESS_REVIEWS: Final = ("localsubjectaccessreviews", "selfsubjectrulesreviews", "subjectaccessreviews")
_OPENSHIFT_REVIEWS: Final = ("localresourceaccessreviews", "resourceaccessreviews", "subjectrulesreviews")

VIRTUAL_RESOURCES: Final = (
    VirtualResource("", "v1", "bindings"),
    VirtualResource("authentication.k8s.io", "v1", "selfsubjectreviews"),
    VirtualResource("authentication.k8s.io", "v1", "tokenreviews"),
    *(VirtualResource("authorization.k8s.io", "v1", name) for name in (*_ACCESS_REVIEWS, "selfsubjectaccessreviews")),
    *(VirtualResource("authorization.openshift.io", "v1", name) for name in (*_ACCESS_REVIEWS, *_OPENSHIFT_REVIEWS)),
)


def is_virtual(group: str, plural: str) -> bool:
    """In any version. `group` may be `*`."""
    return any(plural == each.plural and group in ("*", each.group) for each in VIRTUAL_RESOURCES)
