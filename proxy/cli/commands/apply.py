"""`apply`: evaluate policies against objects from files or from a cluster."""

import argparse
import sys
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING

from proxy.cli.apply_flags import FORMATS, add_apply_flags, check_apply_flags, output_is_for_program
from proxy.cli.cluster_flags import cluster_of, exception_is_unlisted
from proxy.cli.compile_flags import limits_of, options_of
from proxy.cli.output.apply import PolicyReport, Report, TableReport, TextReport
from proxy.cli.output.mutated_objects import ManifestFiles, manifest
from proxy.cli.output.terminal import Progress, Terminal, counted
from proxy.cli.path_flags import place_followers
from proxy.cli.registry_flags import registry_of
from proxy.documents.fields import Fault
from proxy.documents.files import Document, InputError
from proxy.model.result import Status
from proxy.offline.evaluator import Evaluation, Evaluator
from proxy.offline.file_lookups import LiveSource
from proxy.offline.input_files import STDIN, InputFiles
from proxy.offline.kustomize import refuse_kustomized_policies
from proxy.offline.load_policies import load_policies
from proxy.offline.mock_inputs import MockInputs, nested, operation_problem
from proxy.offline.requests import Identity, Subject
from proxy.policy.dispatch import is_policy_document
from proxy.policy.load import Bundle
from proxy.review.report import WORDS, is_broken, result_word

if TYPE_CHECKING:
    from proxy.offline.blocking_cluster import BlockingCluster


def configure(parser: argparse.ArgumentParser) -> None:
    add_apply_flags(parser)


def run(arguments: argparse.Namespace) -> int:
    arguments.stdin |= arguments.output == STDIN
    inputs = InputFiles(limits_of(arguments))
    place_followers(arguments, inputs)
    check_apply_flags(arguments)
    with cluster_of(arguments) as cluster, registry_of(arguments) as registry:
        counts = _Application(arguments, inputs, cluster, registry).counts()
    if counts["fail"] or counts["error"] or counts["withheld"]:
        return 1
    return int(arguments.warn_exit_code) if counts["warn"] or (arguments.warn_no_pass and not counts["pass"]) else 0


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
        for_program = output_is_for_program(arguments)
        self._shows_objects = not (arguments.table or arguments.fail_only or (for_program and not arguments.stdin))
        self._terminal = self._errors if for_program else Terminal(sys.stdout, remove_color=arguments.remove_color)
        if arguments.output in FORMATS:
            # The other commands take a format after -o.
            advice = f"for results in that format, use --output-format {arguments.output}"
            self._errors.line(f"Warning: -o writes objects to the folder {arguments.output}; {advice}", "warn")
        self._report = self._new_report()
        self._manifests: Iterable[Document] = inputs.manifests(arguments.resource)
        self._mocks = self._read_givens()
        self._bundle = self._load()
        self._evaluator = self._new_evaluator()
        self._evaluator.host.registry = registry

    def _load(self) -> Bundle:
        arguments, cluster = self._arguments, self._cluster
        documents = self._inputs.documents([*arguments.policies, *arguments.exception])
        refuse_kustomized_policies([*arguments.policies, *arguments.exception], documents, self._inputs.limits)
        self._name_unused_files(documents)
        if cluster and (arguments.exception_namespace or not arguments.policies):
            stored = self._stored_policies(cluster)
            documents += (each for each in stored if not exception_is_unlisted(each, arguments))
        if arguments.exceptions_with_resources:
            documents += self._inputs.documents(arguments.resource, kind="PolicyException")
        options = options_of(arguments)._replace(offline=True, explain=arguments.explain)
        bundle = load_policies(documents, options._replace(given_names=self._mocks.names()))
        if not (bundle.policies or bundle.findings):
            raise InputError(f"there is no policy in {', '.join(arguments.policies) or 'the cluster'}")
        for finding in bundle.findings:
            self._complain(str(finding), finding.document.source, finding.document.line_of(finding.problem.path))
        if cluster:
            cluster.lookups.set_global_entries(bundle.global_entries)
        return bundle

    def _stored_policies(self, cluster: "BlockingCluster") -> list[Document]:
        """Whoever asks about their own files or namespace may have rights in only that namespace."""
        arguments, only_exceptions = self._arguments, bool(self._arguments.policies)
        if arguments.resource:
            self._manifests = list(self._manifests)
            namespaces = {self._subject(manifest).identity.namespace for manifest in self._manifests}
        elif arguments.namespace:
            namespaces = {arguments.namespace}
        else:
            return cluster.policy_documents(only_exceptions=only_exceptions)
        documents, unread = cluster.readable_policy_documents(
            namespaces, arguments.exception_namespace, only_exceptions=only_exceptions
        )
        if unread:
            self._errors.line(f"Warning: you may not list {', '.join(unread)}, so those are left out", "warn")
            if not only_exceptions and all(each.value["kind"] == "PolicyException" for each in documents):
                raise InputError(
                    "you may read no policy; ask an administrator for that right, or for the policy's file"
                )
        return documents

    def _subject(self, manifest: Document) -> Subject:
        namespace = self._arguments.namespace or (self._cluster and self._cluster.context_namespace) or "default"
        subject = Subject.from_file(manifest.value, namespace)
        return subject._replace(file=manifest.source, line=manifest.start_line)

    def _name_unused_files(self, documents: list[Document]) -> None:
        """A folder may hold anything beside its policies, but a file that was named was meant to be used."""
        used = {each.source for each in documents if is_policy_document(each.value)}
        unused = {each.source for each in documents} - used
        for path in (*self._arguments.policies, *self._arguments.exception) if used else ():
            if str(Path(path)) in unused:
                self._errors.line(f"Warning: {path} holds no policy; to judge its objects, give it to -r", "warn")

    def _complain(self, text: str, file: str = "", line: int = 0) -> None:
        self._report.add_problem(file, line, text)
        self._errors.line(f"Error: {text}", "error")
        self._counts["error"] += 1

    def _read_givens(self) -> MockInputs:
        arguments = self._arguments
        mocks = MockInputs(self._inputs)
        if arguments.values_file:
            mocks.add_values(self._inputs.single(arguments.values_file))
        if arguments.userinfo:
            mocks.add_user(arguments.userinfo)
        elif self._cluster and arguments.resource and not arguments.policies:
            self._ask_as_own_user(self._cluster, mocks)
        mocks.add_cluster_objects([*arguments.context_file, *arguments.target_resource])
        mocks.forced = nested(dict(arguments.set))
        if problem := operation_problem(mocks.forced):
            raise InputError(f"--set: {problem}")
        return mocks

    def _ask_as_own_user(self, cluster: "BlockingCluster", mocks: MockInputs) -> None:
        """Whoever holds their files against the cluster's policies wants to know what their own write would meet."""
        try:
            mocks.requester = {"userInfo": cluster.own_user()}
        except InputError as error:
            self._errors.line(f"Warning: {error}; name the requester with --userinfo", "warn")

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
            return PolicyReport(sys.stdout, self._arguments.output_format or "yaml")
        if self._arguments.output_format not in (None, "text"):
            from proxy.cli.output.records import record_report

            return record_report(sys.stdout, self._arguments.output_format)
        if self._arguments.table:
            return TableReport(self._terminal, detailed=self._arguments.detailed_results)
        return TextReport(self._terminal)

    def counts(self) -> Counter[str]:
        arguments, counts, report = self._arguments, self._counts, self._report
        to_files = ManifestFiles(Path(arguments.output)) if arguments.output not in (None, STDIN) else None
        seen = 0
        with to_files or nullcontext(), Progress("resources", self._terminal) as progress:
            for subject in self._subjects():
                evaluation = self._evaluator.evaluate(subject)
                if not subject.is_target:
                    self._write_object(evaluation, to_files)
                if subject.file and (subject.identity.api_version, subject.identity.kind) == ("v1", "Namespace"):
                    # kubectl would have created it by the time that it sends the objects after it.
                    self._evaluator.host.add(evaluation.patched, replace=False)
                if any(result.outcome.wanted for result in evaluation.results):
                    self._show_writes(evaluation, to_files)
                worded = [
                    (result, result_word(result, audit_warn=arguments.audit_warn))
                    for result in evaluation.results
                    if result.outcome.status is not Status.ERROR or not is_broken(result.rule)
                ]
                counts.update(word for _, word in worded)
                if arguments.fail_only:
                    worded = [(result, word) for result, word in worded if word not in ("pass", "skip")]
                report.add(evaluation, worded)
                seen += not subject.is_target
                progress.advance()
            if not seen and (arguments.resource or arguments.json):
                raise InputError(f"there is no resource in {', '.join(arguments.resource)}")
        report.finish(counts)
        if self._cluster and self._cluster.forbidden:
            unread = ", ".join(sorted(self._cluster.forbidden))
            self._errors.line(f"Warning: you may not read {unread}, so the webhook may decide otherwise", "warn")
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
        elif evaluation.patched is not subject.value and self._shows_objects and not to_files:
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
            if self._shows_objects:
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
        for document in self._manifests:
            if (kind := document.value["kind"]) not in kinds:
                kinds.add(kind)
                if meant := self._evaluator.kinds.misspelling_of(kind):
                    self._errors.line(f'Warning: rules for "{meant}" do not match the kind "{kind}"', "warn")
            if not (arguments.exceptions_with_resources and kind == "PolicyException"):
                yield self._subject(document)
        yield from map(Subject.target, self._inputs.resources(arguments.target_resource))
        for path in arguments.json:
            yield Subject.payload(self._inputs.single(path).value, path)._replace(file=path, line=1)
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
