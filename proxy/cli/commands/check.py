"""`check`: which rules run unchanged, which need a setting, which we do not run, and which look like mistakes."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from proxy.cli.cluster_flags import add_cluster_flags, cluster_of, exception_is_unlisted, namespace_name
from proxy.cli.compile_flags import add_loading_flags, limits_of, options_of
from proxy.cli.output.check import print_audit, print_json
from proxy.cli.output.terminal import Terminal
from proxy.documents.fields import Fault, Problem
from proxy.documents.files import Document, InputError
from proxy.offline.input_files import STDIN, InputFiles
from proxy.offline.kustomize import how_to_build, kustomizations_over_policies
from proxy.offline.policy_audit import RUNS, Audit, CheckRow, audit_policies
from proxy.offline.sidecar_reach import SidecarReach, webhook_rules
from proxy.policy.kyverno_refusals import refusals
from proxy.policy.load import Finding
from proxy.policy.match.kind_pattern import parse_kind
from proxy.schemas.catalog import KindCatalog, is_definition
from proxy.values.json import text_at

if TYPE_CHECKING:
    from proxy.offline.blocking_cluster import BlockingCluster


def _kind(text: str) -> str:
    try:
        parse_kind(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None
    return text


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("paths", nargs="*", metavar="PATH", help="a file, a folder, or - for standard input. CRDs in them are read too")
    add("-o", "--output-format", choices=("json",), help="instead of the table")
    add("-q", "--quiet", action="store_true", help="leave out the table of rules")
    add("--strict", action="store_true", help="exit 1 for a warning too")
    add(
        "-n", "--namespace", type=namespace_name, default="", metavar="NS", help="check for a sidecar in this namespace"
    )
    add("--tenant-writes", action="append", type=_kind, default=[], metavar="KIND", help="as for reconcile; repeats")
    add_cluster_flags(parser, "check the policies that are stored in a cluster, against the kinds that it has")
    add_loading_flags(parser)


def run(arguments: argparse.Namespace) -> int:
    if not (arguments.paths or arguments.cluster):
        raise InputError("name a policy file or folder, or use --cluster")
    if arguments.quiet and arguments.output_format:
        raise InputError("--quiet has no effect with --output-format")
    documents, unreadable = _read_files(arguments.paths, InputFiles(limits_of(arguments)))
    with cluster_of(arguments) as cluster:
        stored = cluster.policy_documents() if cluster else []
        audit = _audit(documents, stored, cluster, arguments)
        exceptions = None
        if cluster and any(row.kind == "PolicyException" for row in audit.rows):
            from proxy.cli.exception_listing import ExceptionListing

            exceptions = ExceptionListing([*documents, *stored], options_of(arguments), cluster)
            audit = exceptions.with_warnings(audit)
    audit = Audit([*unreadable, *audit.rows], len(unreadable) + audit.documents)
    if not audit.rows:
        raise InputError(f"there is no policy in {', '.join(arguments.paths) or 'the cluster'}")
    if arguments.output_format:
        print_json(audit, exceptions.fields_of if exceptions else lambda _: {})
    else:
        terminal = Terminal(sys.stdout, remove_color=arguments.remove_color)
        if exceptions:
            exceptions.print(terminal)
        print_audit(terminal, audit, quiet=arguments.quiet)
    return int(any(row.status != RUNS or (arguments.strict and row.warnings) for row in audit.rows))


def _audit(
    documents: Sequence[Document],
    stored: Sequence[Document],
    cluster: "BlockingCluster | None",
    arguments: argparse.Namespace,
) -> Audit:
    values = [document.value for document in documents]
    catalog = KindCatalog(filter(is_definition, values), cluster.resources if cluster else ())
    return audit_policies(
        [*documents, *stored],
        options_of(arguments)._replace(sidecar_namespace=arguments.namespace),
        catalog,
        other_findings=[
            *(Finding(each, problem) for each in documents for problem in refusals(each.value)),
            *(_needs_listing(each) for each in stored if exception_is_unlisted(each, arguments)),
        ],
        reach=SidecarReach(arguments.namespace, webhook_rules(values), catalog) if arguments.namespace else None,
        tenant_writes=arguments.tenant_writes,
        complete=cluster.with_definitions if cluster else None,
    )


def _read_files(paths: Sequence[str], inputs: InputFiles) -> tuple[list[Document], list[CheckRow]]:
    """A file that cannot be read does not hide what is wrong in the others."""
    documents: list[Document] = []
    faults = []
    for path in [*([STDIN] if STDIN in paths else ()), *inputs.files(paths)]:
        try:
            documents += inputs.documents([path])
        except InputError as error:
            faults.append(CheckRow("", str(path), "", Fault.INVALID, message=str(error)))
    for file in kustomizations_over_policies(paths, documents, inputs.limits):
        documents = [each for each in documents if file.parent not in Path(each.source).parents]
        faults.append(CheckRow("", str(file), "", Fault.UNSUPPORTED, message=how_to_build(file, "check -")))
    return documents, faults


def _needs_listing(exception: Document) -> Finding:
    message = "an exception in the cluster counts only if the operator lists its namespace"
    setting = f"--exception-namespace {text_at(exception.value, 'metadata', 'namespace')}"
    return Finding(exception, Problem(Fault.NEEDS_SETTING, (), message, setting=setting))
