"""`apply`: evaluate policies against objects from files or from a cluster."""

import argparse
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING

from proxy.cli.cluster_flags import add_cluster_flags, cluster_of, exception_is_unlisted
from proxy.cli.compile_flags import add_loading_flags, limits_of, options_of
from proxy.cli.output.apply import PolicyReport, Report, TableReport, TextReport
from proxy.cli.output.mutated_objects import ManifestFiles, manifest
from proxy.cli.output.terminal import Progress, Terminal, counted
from proxy.cli.path_flags import OnePath, Paths, place_followers
from proxy.cli.registry_flags import add_registry_flags, registry_of
from proxy.documents.fields import Fault
from proxy.documents.files import Document, InputError
from proxy.model.result import Status
from proxy.offline.evaluator import Evaluation, Evaluator
from proxy.offline.file_lookups import LiveSource
from proxy.offline.input_files import STDIN, InputFiles
from proxy.offline.load_policies import load_policies
from proxy.offline.mock_inputs import MockInputs, nested, operation_problem
from proxy.offline.requests import Identity, Subject
from proxy.policy.dispatch import is_policy_document
from proxy.policy.load import Bundle
from proxy.review.report import WORDS, is_broken, result_word

if TYPE_CHECKING:
    from proxy.offline.blocking_cluster import BlockingCluster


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


def configure(parser: argparse.ArgumentParser) -> None:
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
    add("-n", "--namespace", default="", metavar="NAME", help="with --cluster: only the objects in this namespace")
    add("--cluster-wide-resources", action="store_true", help="with --cluster: only the objects in no namespace")
    add = parser.add_argument_group("output").add_argument
    add("-o", "--output", metavar="PATH", help="write the objects, mutated, to a YAML file or a folder")
    add(
        "-i",
        "--stdin",
        action="store_true",
        help="print only the admitted objects, mutated, for kubectl's standard input",
    )
    add("-t", "--table", action="store_true", help="a table of every result")
    add("--detailed-results", action="store_true", help="every message in the table")
    add("-p", "--policy-report", action="store_true", help="a ClusterPolicyReport")
    add("--output-format", choices=("yaml", "json"), default="yaml", help="of the report")
    add("--explain", action="store_true", help="say why each rule did what it did")
    add("--audit-warn", action="store_true", help="count the failures of Audit rules as warnings")
    add("--warn-exit-code", type=int, default=0, metavar="N", help="the exit code when there are only warnings")
    add("--warn-no-pass", action="store_true", help="use that code also when nothing passed")
    add("--continue-on-fail", "--continue-on-error", action="store_true", help="always on: all objects are judged")
    add_cluster_flags(parser, "read objects and lookups from a cluster")
    add_registry_flags(parser)
    add_loading_flags(parser)


def run(arguments: argparse.Namespace) -> int:
    arguments.stdin |= arguments.output == STDIN
    inputs = InputFiles(limits_of(arguments))
    place_followers(arguments, inputs)
    _check_flags(arguments)
    with cluster_of(arguments) as cluster, registry_of(arguments) as registry:
        counts = _Application(arguments, inputs, cluster, registry).counts()
    if counts["fail"] or counts["error"] or counts["withheld"]:
        return 1
    return int(arguments.warn_exit_code) if counts["warn"] or (arguments.warn_no_pass and not counts["pass"]) else 0


def _check_flags(arguments: argparse.Namespace) -> None:
    if not arguments.cluster:
        if not arguments.policies:
            raise InputError("name a policy file or folder")
        if not (arguments.resource or arguments.json):
            raise InputError("name the objects with --resource, or use --cluster")
        if arguments.namespace or arguments.cluster_wide_resources:
            raise InputError("--namespace and --cluster-wide-resources need --cluster")
    elif (arguments.resource or arguments.json) and (arguments.namespace or arguments.cluster_wide_resources):
        raise InputError("--namespace and --cluster-wide-resources choose among stored objects, and not among files")
    if [*arguments.policies, *arguments.resource, *arguments.exception].count(STDIN) > 1:
        raise InputError("standard input can be named only once")
    if STDIN in arguments.target_resource:
        raise InputError("--target-resource is read twice, so it cannot be standard input")
    if arguments.exceptions_with_resources and STDIN in arguments.resource:
        raise InputError("--exceptions-with-resources reads the resources twice, so they cannot be standard input")
    if arguments.policy_report and (arguments.stdin or arguments.table):
        raise InputError("--policy-report takes all of standard output, so it cannot go with --stdin or --table")


class _Application:
    def __init__(
        self,
        arguments: argparse.Namespace,
        inputs: InputFiles,
        cluster: "BlockingCluster | None",
        registry: LiveSource | None,
    ) -> None:
        self._arguments = arguments
        self._cluster = cluster
        self._inputs = inputs
        self._counts: Counter[str] = Counter()
        self._errors = Terminal(sys.stderr, remove_color=arguments.remove_color)
        # Where standard output is for a program, what is for people goes to standard error.
        for_program = arguments.stdin or arguments.policy_report
        self._terminal = self._errors if for_program else Terminal(sys.stdout, remove_color=arguments.remove_color)
        self._mocks = self._read_givens()
        self._bundle = self._load()
        self._evaluator = self._new_evaluator()
        self._evaluator.host.registry = registry

    def _load(self) -> Bundle:
        arguments, cluster = self._arguments, self._cluster
        documents = self._inputs.documents([*arguments.policies, *arguments.exception])
        self._name_unused_files(documents)
        if cluster and (arguments.exception_namespace or not arguments.policies):
            stored = cluster.policy_documents(only_exceptions=bool(arguments.policies))
            documents += (each for each in stored if not exception_is_unlisted(each, arguments))
        if arguments.exceptions_with_resources:
            documents += self._inputs.documents(arguments.resource, kind="PolicyException")
        options = options_of(arguments)._replace(offline=True, explain=arguments.explain)
        bundle = load_policies(documents, options._replace(given_names=self._mocks.names()))
        if not (bundle.policies or bundle.findings):
            raise InputError(f"there is no policy in {', '.join(arguments.policies) or 'the cluster'}")
        for finding in bundle.findings:
            self._complain(str(finding))
        if cluster:
            cluster.lookups.set_global_entries(bundle.global_entries)
        return bundle

    def _name_unused_files(self, documents: list[Document]) -> None:
        """A folder may hold anything beside its policies, but a file that was named was meant to be used."""
        used = {each.source for each in documents if is_policy_document(each.value)}
        unused = {each.source for each in documents} - used
        for path in (*self._arguments.policies, *self._arguments.exception) if used else ():
            if str(Path(path)) in unused:
                self._errors.line(f"Warning: {path} holds no policy; to judge its objects, give it to -r", "warn")

    def _complain(self, text: str) -> None:
        self._errors.line(f"Error: {text}", "error")
        self._counts["error"] += 1

    def _read_givens(self) -> MockInputs:
        arguments = self._arguments
        mocks = MockInputs(self._inputs)
        if arguments.values_file:
            mocks.add_values(self._inputs.single(arguments.values_file))
        if arguments.userinfo:
            mocks.add_user(arguments.userinfo)
        mocks.add_cluster_objects([*arguments.context_file, *arguments.target_resource])
        mocks.forced = nested(dict(arguments.set))
        if problem := operation_problem(mocks.forced):
            raise InputError(f"--set: {problem}")
        return mocks

    def _new_evaluator(self) -> Evaluator:
        mocks = self._mocks
        if self._arguments.explain:
            from proxy.cli.output.explain import Explainer

            evaluator: Evaluator = Explainer(self._bundle, mocks, self._cluster, self._terminal)
        else:
            evaluator = Evaluator(self._bundle, mocks, live=self._cluster)
        for each in self._cluster.resources if self._cluster else ():
            evaluator.kinds.define(each.group, each.kind, each.plural, namespaced=each.namespaced)
        return evaluator

    def _new_report(self) -> Report:
        if self._arguments.policy_report:
            return PolicyReport(sys.stdout, self._arguments.output_format)
        if self._arguments.table:
            return TableReport(self._terminal, detailed=self._arguments.detailed_results)
        return TextReport(self._terminal)

    def counts(self) -> Counter[str]:
        arguments, counts, report = self._arguments, self._counts, self._new_report()
        to_files = ManifestFiles(Path(arguments.output)) if arguments.output not in (None, STDIN) else None
        seen = 0
        with to_files or nullcontext(), Progress("resources", self._terminal) as progress:
            for subject in self._subjects():
                evaluation = self._evaluator.evaluate(subject)
                if not subject.is_target:
                    self._write_object(evaluation, to_files)
                if any(result.outcome.wanted for result in evaluation.results):
                    self._show_writes(evaluation, to_files)
                worded = [
                    (result, result_word(result, audit_warn=arguments.audit_warn))
                    for result in evaluation.results
                    if result.outcome.status is not Status.ERROR or not is_broken(result.rule)
                ]
                counts.update(word for _, word in worded)
                report.add(evaluation, worded)
                seen += not subject.is_target
                progress.advance()
            if not seen and (arguments.resource or arguments.json):
                raise InputError(f"there is no resource in {', '.join(arguments.resource)}")
        report.finish(counts)
        policies = counted(len(self._bundle.policies), "policy", "policies")
        self._terminal.line(f"Applied {policies} to {counted(seen, 'resource')}")
        self._terminal.line(", ".join(f"{word}: {counts[word]}" for word in WORDS))
        return counts

    def _write_object(self, evaluation: Evaluation, to_files: ManifestFiles | None) -> None:
        arguments, subject, kinds = self._arguments, evaluation.subject, self._evaluator.kinds
        if to_files:
            to_files.write(subject.identity.name, manifest(evaluation, kinds))
        if arguments.stdin:
            self._print_if_admitted(evaluation)
        elif evaluation.patched is not subject.value and not (to_files or arguments.table or arguments.policy_report):
            self._terminal.line(f"# {subject.identity} is mutated", "faint")
            # An object from a cluster may be a Secret, which nobody has asked to see.
            if arguments.resource:
                self._terminal.stream.write(f"{manifest(evaluation, kinds)}---\n\n")

    def _show_writes(self, evaluation: Evaluation, to_files: ManifestFiles | None) -> None:
        from proxy.cli.output.wanted import planned_writes  # Few policies write.

        arguments = self._arguments
        for write in planned_writes(evaluation):
            text = write.manifest(from_cluster=self._cluster is not None)
            if to_files and text:
                to_files.write(Identity.of(write.value).name, text, write.suffix)
            if not (arguments.table or arguments.policy_report):
                self._terminal.line(f"# {write.heading}", "faint")
                if text and arguments.resource and not (to_files or arguments.stdin):
                    self._terminal.stream.write(f"{text}---\n\n")

    def _print_if_admitted(self, evaluation: Evaluation) -> None:
        """kubectl creates whatever it is given, and a pipe does not pass our exit code on."""
        subject = evaluation.subject
        if subject.is_stored and evaluation.patched is not subject.value:
            evaluation = self._evaluator.evaluate(subject._replace(is_stored=False))
        if any(result.denies for result in evaluation.results):
            reason = "the webhook would refuse it"
        elif any(each.problem.fault is Fault.INVALID for each in self._bundle.findings):
            reason = "an invalid policy could not judge it"
        else:
            sys.stdout.write(manifest(evaluation, self._evaluator.kinds))
            return
        self._errors.line(f"# {subject.identity} is left out, since {reason}", "fail")
        self._counts["withheld"] += 1

    def _subjects(self) -> Iterator[Subject]:
        arguments = self._arguments
        kinds: set[str] = set()
        for resource in self._inputs.resources(arguments.resource):
            if (kind := resource["kind"]) not in kinds:
                kinds.add(kind)
                if meant := self._evaluator.kinds.misspelling_of(kind):
                    self._errors.line(f'Warning: rules for "{meant}" do not match the kind "{kind}"', "warn")
            if not (arguments.exceptions_with_resources and resource["kind"] == "PolicyException"):
                yield Subject.from_file(resource)
        yield from map(Subject.target, self._inputs.resources(arguments.target_resource))
        for path in arguments.json:
            yield Subject.payload(self._inputs.single(path).value, path)
        if self._cluster and not (arguments.resource or arguments.json):
            yield from self._in_cluster(self._cluster)

    def _in_cluster(self, cluster: "BlockingCluster") -> Iterator[Subject]:
        from proxy.kube.stored_objects import matchable_resources

        namespace, cluster_wide = self._arguments.namespace, self._arguments.cluster_wide_resources
        rules = [rule for policy in self._bundle.policies for rule in policy.all_rules]
        for resource in matchable_resources(cluster.resources, rules):
            if cluster_wide if resource.namespaced else namespace and not cluster_wide:
                continue
            try:
                yield from map(Subject.in_cluster, cluster.objects(resource, namespace))
            except InputError as error:
                self._complain(str(error))
