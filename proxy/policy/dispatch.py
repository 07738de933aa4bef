"""Which documents are ours, and the compiler of each."""

from typing import Final, assert_never

from proxy.documents.fields import Fault, Field
from proxy.model.rule import Policy, PolicyException
from proxy.policy.kind_registry import ALL_KINDS, KYVERNO_GROUPS, Compiler, find_kind
from proxy.policy.lookups.global_entry import GlobalEntry, compile_global_entry
from proxy.policy.options import CompileOptions
from proxy.values.json import Json, text_at
from proxy.values.suggest import suggestion

Compiled = Policy | PolicyException | GlobalEntry

_KYVERNO_KINDS: Final = [kind for kind in ALL_KINDS if kind.group in KYVERNO_GROUPS]
_REPORTS: Final = ("UpdateRequest", "AdmissionReport", "BackgroundScanReport")


def is_policy_document(document: Json) -> bool:
    """Whether it is meant as a policy, an exception or a part of one, even if it cannot run."""
    group = text_at(document, "apiVersion").partition("/")[0]
    return group in KYVERNO_GROUPS or find_kind(group, text_at(document, "kind")) is not None


def compile_document(document: Json, options: CompileOptions) -> Compiled | None:
    """None for a document that is no policy. Raises FieldError for one that is too broken to have a name."""
    group, _, version = text_at(document, "apiVersion").rpartition("/")
    name = text_at(document, "kind")
    kind = find_kind(group, name)
    if kind is None or kind.compiler is None:
        _refuse_look_alike(Field(document), group, name)
        return None
    if version not in kind.accepted_versions:
        versions = ", ".join(kind.accepted_versions)
        raise Field(document)["apiVersion"].error(f"{name} of {group} has the versions {versions}")
    return _compile(kind.compiler, document, options)


def _compile(compiler: Compiler, document: Json, options: CompileOptions) -> Compiled | None:
    """A compiler is imported at its first document, so a process pays only for the languages that it runs."""
    match compiler:
        case Compiler.CLASSIC_POLICY:
            from proxy.policy.classic.policy import compile_policy as compile_classic_policy

            return compile_classic_policy(document, options)
        case Compiler.CLASSIC_EXCEPTION:
            from proxy.policy.classic.exception import compile_exception as compile_classic_exception

            return compile_classic_exception(document, options)
        case Compiler.CLEANUP_POLICY:
            from proxy.policy.classic.cleanup import compile_cleanup_policy

            return compile_cleanup_policy(document, options)
        case Compiler.GLOBAL_ENTRY:
            return compile_global_entry(document, options)
        case Compiler.CEL_POLICY:
            from proxy.policy.cel.kyverno_policy import compile_policy

            return compile_policy(document, options)
        case Compiler.GENERATING_POLICY:
            from proxy.policy.cel.generating import compile_generating_policy

            return compile_generating_policy(document, options)
        case Compiler.DELETING_POLICY:
            from proxy.policy.cel.deleting import compile_deleting_policy

            return compile_deleting_policy(document, options)
        case Compiler.CEL_EXCEPTION:
            from proxy.policy.cel.exception import compile_exception

            return compile_exception(document, options)
        case Compiler.ADMISSION_POLICY:
            from proxy.policy.cel.admission_policy import compile_admission_policy

            return compile_admission_policy(document, options)
        case Compiler.ADMISSION_BINDING:
            from proxy.policy.cel.admission_policy import check_binding

            check_binding(document)
            return None  # A binding becomes a rule of its policy.
        case _:
            assert_never(compiler)


def _refuse_look_alike(document: Field, group: str, name: str) -> None:
    """A policy with a slip in its first two lines must not pass for somebody else's object."""
    if type(document.value) is list and any(map(is_policy_document, document.value)):
        raise document.error("this is an array of policies; put --- between them, or make them the items of a List")
    if type(document.value) is not dict or name.removeprefix("Cluster") in _REPORTS or name.endswith("List"):
        return
    namesakes = [kind for kind in _KYVERNO_KINDS if kind.kind == name]
    homes = [kind.group for kind in namesakes if kind.compiler]
    if group in KYVERNO_GROUPS:
        if homes:
            raise document["apiVersion"].error(f"{name} belongs to the group {homes[0]}")
        if namesakes:
            raise document["kind"].error(f"{name} is not supported", Fault.UNSUPPORTED)
        known = [kind.kind for kind in _KYVERNO_KINDS]
        raise document["kind"].error(f'unknown kind "{name}"{suggestion(name, known)}')
    if homes and "spec" in document.value and (not group or suggestion(group, homes)):
        written = document["apiVersion"].value
        raise document["apiVersion"].error(f'"{written or ""}" has no {name}; did you mean the group "{homes[0]}"?')
