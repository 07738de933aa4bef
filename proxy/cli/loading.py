"""The flags that say how policies compile, and compiling them."""

import argparse
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Final

from proxy.documents.files import DEFAULT_LIMITS, Document, DocumentLimits, InputError
from proxy.policy.load import Bundle, Loader
from proxy.policy.options import CompileOptions
from proxy.values.go.duration import parse_seconds
from proxy.values.json import text_at
from proxy.values.wildcard import matches

if TYPE_CHECKING:
    from proxy.offline.blocking_cluster import BlockingCluster

_DEEPEST: Final = 240
"""orjson writes no more than 255 levels, and a request adds some."""


def _origin(text: str) -> str:
    from proxy.egress.rules.url import parse_origin_pattern

    try:
        parse_origin_pattern(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None
    return text


def _duration(text: str) -> float:
    try:
        return parse_seconds(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def _count(text: str) -> int:
    if not (text.isascii() and text.isdigit() and int(text)):
        raise argparse.ArgumentTypeError(f"expected a whole number above zero, found {text!r}")
    return int(text)


def _depth(text: str) -> int:
    if _count(text) > _DEEPEST:
        raise argparse.ArgumentTypeError(f"the most is {_DEEPEST}")
    return int(text)


def add_loading_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--remove-color", action="store_true", help="no colour, as with NO_COLOR")
    add = parser.add_argument_group("as for serve").add_argument
    add("--allow-egress", action="append", default=[], type=_origin, metavar="ORIGIN", help="an origin to allow")
    add("--egress-strict", action="store_true", help="bind literal origins to --allow-egress too")
    add("--rule-timeout", type=_duration, default=CompileOptions().rule_timeout, metavar="TIME", help="default 5s")
    add("--max-depth", type=_depth, default=DEFAULT_LIMITS.max_depth, metavar="N", help="of a file; default 200")
    add("--max-alias-growth", type=_count, default=DEFAULT_LIMITS.max_alias_growth, metavar="N", help="default 100")


def limits_of(arguments: argparse.Namespace) -> DocumentLimits:
    return DocumentLimits(arguments.max_depth, arguments.max_alias_growth)


def options_of(arguments: argparse.Namespace) -> CompileOptions:
    return CompileOptions(
        rule_timeout=arguments.rule_timeout,
        allow_egress=tuple(arguments.allow_egress),
        egress_strict=arguments.egress_strict,
    )


def load_policies(documents: Sequence[Document], options: CompileOptions) -> Bundle:
    if any(text_at(each.value, "apiVersion").startswith("admissionregistration.k8s.io/") for each in documents):
        from proxy.policy.cel.bindings import join_bindings

        documents = join_bindings(documents)
    return Loader(options).load(documents)


def add_cluster_flags(parser: argparse.ArgumentParser, purpose: str) -> None:
    add = parser.add_argument_group("cluster").add_argument
    add("-c", "--cluster", action="store_true", help=purpose)
    add("--kubeconfig", type=Path, metavar="FILE", help="default $KUBECONFIG, or ~/.kube/config")
    add("--context", metavar="NAME", help="a context of the kubeconfig")
    add("--exception-namespace", action="append", default=[], metavar="NS", help="where stored exceptions count")


def exception_is_unlisted(document: Document, arguments: argparse.Namespace) -> bool:
    """Whether a stored document is an exception that `serve` would pass over."""
    namespace = text_at(document.value, "metadata", "namespace")
    is_listed = any(matches(pattern, namespace) for pattern in arguments.exception_namespace)
    return document.value["kind"] == "PolicyException" and not is_listed


def cluster_of(arguments: argparse.Namespace) -> "AbstractContextManager[BlockingCluster | None]":
    if not arguments.cluster:
        if arguments.kubeconfig or arguments.context:
            raise InputError("--kubeconfig and --context need --cluster")
        return nullcontext()
    from proxy.offline.blocking_cluster import open_cluster

    return open_cluster(arguments.kubeconfig, arguments.context, options_of(arguments))
