"""`check`: which rules run unchanged, which need a setting, and which we do not run."""

import argparse
import sys
from collections import Counter
from collections.abc import Sequence
from typing import Final, NamedTuple

from proxy.cli.cluster_flags import add_cluster_flags, cluster_of, exception_is_unlisted
from proxy.cli.compile_flags import add_loading_flags, limits_of, options_of
from proxy.cli.output.terminal import Terminal, counted
from proxy.documents.fields import Fault, Problem
from proxy.documents.files import Document, InputError
from proxy.offline.input_files import STDIN, InputFiles
from proxy.offline.load_policies import load_policies
from proxy.policy.load import Bundle, Finding
from proxy.values.json import Json, text_at

RUNS: Final = "runs unchanged"


class CheckRow(NamedTuple):
    """A rule, or a whole document that has no named rules or is at fault as a whole."""

    kind: str
    name: str
    rule: str
    status: str = RUNS
    setting: str = ""
    where: str = ""
    message: str = ""


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("paths", nargs="*", metavar="PATH", help="a file, a folder, or - for standard input")
    add("-o", "--output-format", choices=("json",), help="instead of the table")
    add("-q", "--quiet", action="store_true", help="leave out the table of rules")
    add_cluster_flags(parser, "check the policies that are stored in a cluster")
    add_loading_flags(parser)


def run(arguments: argparse.Namespace) -> int:
    if not (arguments.paths or arguments.cluster):
        raise InputError("name a policy file or folder, or use --cluster")
    documents, entries = _read_files(arguments.paths, InputFiles(limits_of(arguments)))
    with cluster_of(arguments) as cluster:
        stored = cluster.policy_documents() if cluster else []
    bundle = load_policies([*documents, *stored], options_of(arguments))
    unlisted = [_needs_listing(each) for each in stored if exception_is_unlisted(each, arguments)]
    entries += _entries(bundle, [*bundle.findings, *unlisted])
    if not entries:
        raise InputError(f"there is no policy in {', '.join(arguments.paths) or 'the cluster'}")
    if arguments.output_format:
        import json

        print(json.dumps([entry._asdict() for entry in entries], indent=2))
    else:
        _print(Terminal(sys.stdout, remove_color=arguments.remove_color), entries, quiet=arguments.quiet)
    return 0 if all(entry.status == RUNS for entry in entries) else 1


def _read_files(paths: Sequence[str], inputs: InputFiles) -> tuple[list[Document], list[CheckRow]]:
    """A file that cannot be read does not hide what is wrong in the others."""
    documents: list[Document] = []
    faults = []
    for path in [*([STDIN] if STDIN in paths else ()), *inputs.files(paths)]:
        try:
            documents += inputs.documents([path])
        except InputError as error:
            faults.append(CheckRow("", str(path), "", Fault.INVALID, message=str(error)))
    return documents, faults


def _needs_listing(exception: Document) -> Finding:
    message = "an exception in the cluster counts only if the operator lists its namespace"
    setting = f"--exception-namespace {text_at(exception.value, 'metadata', 'namespace')}"
    return Finding(exception, Problem(Fault.NEEDS_SETTING, (), message, setting=setting))


def _identity(value: Json) -> tuple[str, str]:
    parts = text_at(value, "metadata", "namespace"), text_at(value, "metadata", "name")
    return text_at(value, "kind"), "/".join(filter(None, parts))


def _entries(bundle: Bundle, findings: Sequence[Finding]) -> list[CheckRow]:
    entries = []
    for finding in findings:
        document, problem = finding.document, finding.problem
        place = problem.rule, problem.fault, problem.setting, document.where(problem.path), str(problem)
        entries.append(CheckRow(*_identity(document.value), *place))
    at_fault = {entry[:3] for entry in entries}
    loaded = [(policy.document, policy.rule_names) for policy in bundle.policies]
    loaded += [(exception.document, ()) for exception in bundle.exceptions]
    loaded += [(entry.document, ()) for entry in bundle.global_entries]
    for value, rule_names in loaded:
        identity = _identity(value)
        for name in rule_names or [""]:
            if not {(*identity, ""), (*identity, name)} & at_fault:
                entries.append(CheckRow(*identity, name))
    return sorted(entries, key=lambda entry: (entry.name, entry.kind))


def _print(terminal: Terminal, entries: Sequence[CheckRow], *, quiet: bool) -> None:
    if not quiet:
        rows = [(*entry[:3], f"needs {entry.setting}" if entry.setting else entry.status) for entry in entries]
        terminal.table(("KIND", "NAME", "RULE", "STATUS"), rows)
        terminal.line()
    faults = [entry for entry in entries if entry.status != RUNS]
    for entry in faults:
        colour = "warn" if entry.status in (Fault.NEEDS_SETTING, Fault.UNSUPPORTED) else "fail"
        first, _, rest = entry.message.partition("\n")
        terminal.line(f"{entry.where}: {entry.status}: {first}" if entry.where else first, colour)
        terminal.lines(rest, "    ")
    if faults:
        terminal.line()
    counts = Counter(entry.status for entry in entries)
    totals = ", ".join(f"{status}: {counts[status]}" for status in (RUNS, *Fault))
    terminal.line(f"{counted(len({entry[:2] for entry in entries}), 'document')} checked. Rules: {totals}")
