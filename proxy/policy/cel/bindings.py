"""Joining Kubernetes' admission policies with their bindings, since each document compiles on its own."""

from collections.abc import Sequence
from typing import Final

from proxy.documents.files import Document
from proxy.values.json import Json, text_at

GROUP: Final = "admissionregistration.k8s.io"
JOINED: Final = "admission-proxy/joined"
"""A key added to the document: a policy's bindings, or for a binding whether its policy was given."""


def join_bindings(documents: Sequence[Document]) -> list[Document]:
    bindings: dict[tuple[str, str], list[Json]] = {}
    for document in documents:
        if _kind(document).endswith("AdmissionPolicy"):
            bindings[_policy_of(document)] = []
    for document in documents:
        if _kind(document).endswith("AdmissionPolicyBinding"):
            bindings.get(_policy_of(document), []).append(document.value)
    joined = []
    for document in documents:
        if "AdmissionPolicy" in _kind(document):
            policy = _policy_of(document)
            found = policy in bindings if _kind(document).endswith("Binding") else bindings[policy]
            document = document.part()
            document.value = {**document.value, JOINED: found}
        joined.append(document)
    return joined


def _kind(document: Document) -> str:
    kind = text_at(document.value, "kind")
    is_ours = text_at(document.value, "apiVersion").startswith(f"{GROUP}/")
    return kind if is_ours and kind.removesuffix("Binding").endswith("AdmissionPolicy") else ""


def _policy_of(document: Document) -> tuple[str, str]:
    kind = _kind(document)
    place = ("spec", "policyName") if kind.endswith("Binding") else ("metadata", "name")
    return kind.removesuffix("Binding"), text_at(document.value, *place)
