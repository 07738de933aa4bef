"""Compiles the policies that an offline command was given."""

from collections.abc import Sequence

from proxy.documents.files import Document
from proxy.policy.load import Bundle, Loader, OnCompiled
from proxy.policy.options import CompileOptions
from proxy.values.json import text_at


def load_policies(
    documents: Sequence[Document], options: CompileOptions, on_compiled: OnCompiled = lambda *_: None
) -> Bundle:
    if any(text_at(each.value, "apiVersion").startswith("admissionregistration.k8s.io/") for each in documents):
        from proxy.policy.cel.bindings import join_bindings  # Importing CEL would slow the start of every command.

        documents = join_bindings(documents)
    return Loader(options).load(documents, on_compiled)
