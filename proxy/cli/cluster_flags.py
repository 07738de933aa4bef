"""The flags with which an offline command reads from a cluster."""

import argparse
import re
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING

from proxy.cli.compile_flags import options_of
from proxy.documents.files import Document, InputError
from proxy.values.json import text_at
from proxy.values.wildcard import matches

if TYPE_CHECKING:
    from proxy.offline.blocking_cluster import BlockingCluster


def add_cluster_flags(parser: argparse.ArgumentParser, purpose: str) -> None:
    add = parser.add_argument_group("cluster").add_argument
    add("-c", "--cluster", action="store_true", help=purpose)
    add("--kubeconfig", type=Path, metavar="FILE", help="default $KUBECONFIG, or ~/.kube/config")
    add("--context", metavar="NAME", help="a context of the kubeconfig")
    add("--exception-namespace", action="append", default=[], metavar="NS", help="where stored exceptions count")


def namespace_name(text: str) -> str:
    if not re.fullmatch(r"[a-z0-9-]{0,63}", text):
        raise argparse.ArgumentTypeError(f"no namespace can be called {text!r}")
    return text


def exception_is_unlisted(document: Document, arguments: argparse.Namespace) -> bool:
    """Whether a stored document is an exception that `serve` would pass over."""
    namespace = text_at(document.value, "metadata", "namespace")
    is_listed = any(matches(pattern, namespace) for pattern in arguments.exception_namespace)
    return document.value["kind"] == "PolicyException" and not is_listed


def cluster_of(
    arguments: argparse.Namespace, *, drafts_exceptions: bool = False
) -> "AbstractContextManager[BlockingCluster | None]":
    if not arguments.cluster:
        if arguments.kubeconfig or arguments.context:
            raise InputError("--kubeconfig and --context need --cluster")
        if arguments.exception_namespace and not drafts_exceptions:
            raise InputError("--exception-namespace needs --cluster; an exception in a file always counts")
        return nullcontext()
    from proxy.offline.blocking_cluster import open_cluster  # Without --cluster, asyncio is never imported.

    return open_cluster(arguments.kubeconfig, arguments.context, options_of(arguments))
