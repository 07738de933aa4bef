"""The flags of `apply`, and the combinations that cannot work or would have no effect."""

import argparse
from typing import Final

from proxy.cli.cluster_flags import add_cluster_flags, namespace_name
from proxy.cli.compile_flags import add_loading_flags
from proxy.cli.path_flags import OnePath, Paths
from proxy.cli.registry_flags import add_registry_flags
from proxy.documents.files import InputError
from proxy.offline.input_files import STDIN

FORMATS: Final = ("text", "json", "yaml", "junit", "sarif", "markdown")


def _assignments(text: str) -> list[tuple[str, str]]:
    pairs: list[tuple[str, str]] = []
    for term in text.split(","):
        name, equals, value = term.partition("=")
        if equals and name.strip():
            pairs.append((name.strip(), value.strip()))
        elif pairs:
            pairs[-1] = pairs[-1][0], f"{pairs[-1][1]},{term}"
        else:
            raise argparse.ArgumentTypeError(f"expected NAME=VALUE, found {term!r}")
    return pairs


def add_apply_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("policies", nargs="*", metavar="POLICY", help="a file, a folder, or - for standard input")
    add = parser.add_argument_group("input").add_argument
    for flags, summary in (
        (("-r", "--resource", "--resources"), "objects: a file, a folder, or - for standard input"),
        (("--target-resource", "--target-resources"), "stored objects, for mutations of existing objects to change"),
        (("--json",), "a JSON payload, for policies in JSON mode"),
        (("--context-file", "--parameter-resource"), "objects for lookups, parameters and clones to read"),
    ):
        add(*flags, action=Paths, nargs="+", default=[], metavar="PATH", help=summary)
    add("-e", "--exception", "--exceptions", action=Paths, default=[], metavar="PATH", help="policy exceptions")
    add("--exceptions-with-resources", action="store_true", help="also take exceptions from the resource files")
    add("-f", "--values-file", action=OnePath, metavar="FILE", help="values of variables, and labels of namespaces")
    add("-s", "--set", action="extend", type=_assignments, default=[], metavar="NAME=VALUE", help="a variable")
    add("-u", "--userinfo", action=OnePath, metavar="FILE", help="the requester, with roles")
    add(
        "-n",
        "--namespace",
        type=namespace_name,
        default="",
        metavar="NAME",
        help="that of objects in files which name none; of stored objects, the only one to judge",
    )
    add("--cluster-wide-resources", action="store_true", help="with --cluster: only the objects in no namespace")
    add = parser.add_argument_group("output").add_argument
    add("-o", "--output", action=OnePath, metavar="PATH", help="write the objects, mutated, to a YAML file or a folder")
    add(
        "-i",
        "--stdin",
        action="store_true",
        help="print only the admitted objects, mutated, for kubectl's standard input",
    )
    add("-t", "--table", action="store_true", help="a table of every result")
    add("--detailed-results", action="store_true", help="every message in the table")
    add("-p", "--policy-report", action="store_true", help="a ClusterPolicyReport")
    add("--output-format", choices=FORMATS, help="of the results (default text), or with -p yaml or json")
    add("--fail-only", action="store_true", help="leave out passes, skips and mutated objects")
    add("--explain", action="store_true", help="say why each rule did what it did")
    add("--audit-warn", action="store_true", help="count the failures of Audit rules as warnings")
    add("--warn-exit-code", type=int, default=0, metavar="N", help="the exit code when there are only warnings")
    add("--warn-no-pass", action="store_true", help="use that code also when nothing passed")
    add("--continue-on-fail", "--continue-on-error", action="store_true", help="always on: all objects are judged")
    add_cluster_flags(parser, "read objects and lookups from a cluster")
    add_registry_flags(parser)
    add_loading_flags(parser)


def check_apply_flags(arguments: argparse.Namespace) -> None:
    if not arguments.cluster:
        if not arguments.policies:
            raise InputError("name a policy file or folder")
        if not (arguments.resource or arguments.json):
            raise InputError("name the objects with --resource, or use --cluster")
        if arguments.cluster_wide_resources:
            raise InputError("--cluster-wide-resources needs --cluster")
    elif (arguments.resource or arguments.json) and arguments.cluster_wide_resources:
        raise InputError("--cluster-wide-resources chooses among stored objects, and not among files")
    if arguments.namespace and (arguments.cluster_wide_resources or (arguments.json and not arguments.resource)):
        raise InputError("--namespace has no effect on objects that are in no namespace")
    if arguments.exceptions_with_resources and not arguments.resource:
        raise InputError("--exceptions-with-resources needs --resource")
    if [*arguments.policies, *arguments.resource, *arguments.exception].count(STDIN) > 1:
        raise InputError("standard input can be named only once")
    if STDIN in arguments.target_resource:
        raise InputError("--target-resource is read twice, so it cannot be standard input")
    if arguments.exceptions_with_resources and STDIN in arguments.resource:
        raise InputError("--exceptions-with-resources reads the resources twice, so they cannot be standard input")
    _check_output_flags(arguments)


def _check_output_flags(arguments: argparse.Namespace) -> None:
    form = arguments.output_format
    if arguments.policy_report and form not in (None, "yaml", "json"):
        raise InputError(f"--policy-report is written as yaml or json, not as {form}")
    if (arguments.stdin or arguments.table) and (arguments.policy_report or form not in (None, "text")):
        flag = "--policy-report" if arguments.policy_report else f"--output-format {form}"
        raise InputError(f"{flag} takes all of standard output, so it cannot go with --stdin or --table")
    if arguments.detailed_results and not arguments.table:
        raise InputError("--detailed-results needs --table")
    if arguments.warn_no_pass and not arguments.warn_exit_code:
        raise InputError("--warn-no-pass needs --warn-exit-code")


def output_is_for_program(arguments: argparse.Namespace) -> bool:
    return bool(arguments.stdin or arguments.policy_report or arguments.output_format not in (None, "text"))
