"""The compiler of each CEL kind."""

from proxy.model.rule import Policy, PolicyException
from proxy.policy.cel.exception import compile_exception
from proxy.policy.cel.kyverno_policy import compile_policy
from proxy.policy.options import CompileOptions
from proxy.values.json import Json


def compile_document(document: Json, options: CompileOptions) -> Policy | PolicyException | None:
    """None for a binding, which becomes a rule of its policy."""
    kind = document["kind"]
    if "AdmissionPolicy" not in kind:
        return (compile_exception if kind == "PolicyException" else compile_policy)(document, options)
    from proxy.policy.cel.admission_policy import check_binding, compile_admission_policy  # `serve` has no use for it.

    if kind.endswith("Binding"):
        check_binding(document)
        return None
    return compile_admission_policy(document, options)
