"""Which documents are ours, and the compiler of each. A compiler is imported when its kind first appears."""

import importlib
from typing import Final, NamedTuple

from proxy.documents.fields import Fault, Field
from proxy.model.rule import Policy, PolicyException
from proxy.policy.lookups.global_entry import GlobalEntry
from proxy.policy.options import CompileOptions
from proxy.values.json import Json, text_at
from proxy.values.suggest import suggestion

Compiled = Policy | PolicyException | GlobalEntry


class _Kind(NamedTuple):
    versions: tuple[str, ...]
    module: str
    function: str


_CLASSIC: Final = _Kind(("v1", "v2beta1"), "classic.policy", "compile_policy")
_CEL: Final = _Kind(("v1alpha1", "v1beta1", "v1"), "cel.kinds", "compile_document")
_KINDS: Final[dict[str, dict[str, _Kind]]] = {
    "kyverno.io": {
        "ClusterPolicy": _CLASSIC,
        "Policy": _CLASSIC,
        "PolicyException": _Kind(("v2", "v2beta1", "v2alpha1"), "classic.exception", "compile_exception"),
        "GlobalContextEntry": _Kind(("v2", "v2beta1", "v2alpha1"), "lookups.global_entry", "compile_global_entry"),
    },
    "policies.kyverno.io": dict.fromkeys(
        (
            "ValidatingPolicy",
            "NamespacedValidatingPolicy",
            "MutatingPolicy",
            "NamespacedMutatingPolicy",
            "PolicyException",
        ),
        _CEL,
    ),
    "admissionregistration.k8s.io": dict.fromkeys(("ValidatingAdmissionPolicy", "MutatingAdmissionPolicy"), _CEL),
}
_NOT_RUN: Final = (
    "CleanupPolicy",
    "ClusterCleanupPolicy",
    "DeletingPolicy",
    "GeneratingPolicy",
    "ImageValidatingPolicy",
    "NamespacedDeletingPolicy",
    "NamespacedGeneratingPolicy",
    "NamespacedImageValidatingPolicy",
)
_KYVERNO_GROUPS: Final = ("kyverno.io", "policies.kyverno.io")
_BINDINGS: Final = ("ValidatingAdmissionPolicyBinding", "MutatingAdmissionPolicyBinding")
_REPORTS: Final = ("UpdateRequest", "AdmissionReport", "BackgroundScanReport")


def is_policy_document(document: Json) -> bool:
    """Whether it is meant as a policy, an exception or a part of one, even if it cannot run."""
    group, name = text_at(document, "apiVersion").partition("/")[0], text_at(document, "kind")
    return group in _KYVERNO_GROUPS or (group in _KINDS and name in (*_KINDS[group], *_BINDINGS))


def compile_document(document: Json, options: CompileOptions) -> Compiled | None:
    """None for a document that is no policy. Raises FieldError for one that is too broken to have a name."""
    group, _, version = text_at(document, "apiVersion").rpartition("/")
    name = text_at(document, "kind")
    kind = _CEL if name in _BINDINGS and group == "admissionregistration.k8s.io" else _KINDS.get(group, {}).get(name)
    if kind is None:
        _refuse_look_alike(Field(document), group, name)
        return None
    if version not in kind.versions:
        raise Field(document)["apiVersion"].error(f"{name} of {group} has the versions {', '.join(kind.versions)}")
    compiled: Compiled = getattr(importlib.import_module(f"proxy.policy.{kind.module}"), kind.function)(
        document, options
    )
    return compiled


def _refuse_look_alike(document: Field, group: str, name: str) -> None:
    """A policy with a slip in its first two lines must not pass for somebody else's object."""
    if type(document.value) is not dict or name.removeprefix("Cluster") in _REPORTS or name.endswith("List"):
        return
    homes = [home for home in _KYVERNO_GROUPS if name in _KINDS[home]]
    if group in _KYVERNO_GROUPS:
        if name in _NOT_RUN:
            raise document["kind"].error(f"{name} is not supported", Fault.UNSUPPORTED)
        if homes:
            raise document["apiVersion"].error(f"{name} belongs to the group {homes[0]}")
        known = [kind for home in _KYVERNO_GROUPS for kind in _KINDS[home]]
        raise document["kind"].error(f'unknown kind "{name}"{suggestion(name, [*known, *_NOT_RUN])}')
    if homes and "spec" in document.value and (not group or suggestion(group, homes)):
        written = document["apiVersion"].value
        raise document["apiVersion"].error(f'"{written or ""}" has no {name}; did you mean the group "{homes[0]}"?')
