"""`impact`: what new policies would newly refuse, admit or patch."""

import argparse
import sys
from collections.abc import Iterator, Sequence
from dataclasses import fields
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path
from time import time
from typing import TYPE_CHECKING, Final

from proxy.cli.cluster_flags import add_cluster_flags, cluster_of, exception_is_unlisted
from proxy.cli.compile_flags import add_loading_flags, limits_of, options_of
from proxy.cli.output.impact import ImpactReport, as_json, as_page, write_text
from proxy.cli.output.terminal import Progress, Terminal, counted
from proxy.cli.path_flags import Follower, OnePath, Paths, followers_of, is_pipe, move_to_policies, place_followers
from proxy.cli.registry_flags import add_registry_flags, registry_of
from proxy.documents.fields import Fault
from proxy.documents.files import Document, InputError, dump_yaml, find_files, unreadable
from proxy.impact.assessment import Assessment
from proxy.impact.comparison import Comparer, Effect
from proxy.impact.drafts import draft_exceptions
from proxy.impact.known_lookups import KnownLookups
from proxy.impact.log_lines import LogReader
from proxy.impact.replay import Replay
from proxy.impact.tally import EffectTally
from proxy.impact.untried import untried_rules
from proxy.offline.file_lookups import LiveSource
from proxy.offline.input_files import STDIN, InputFiles
from proxy.offline.kustomize import how_to_build, kustomizations_over_policies
from proxy.offline.load_policies import load_policies
from proxy.offline.mock_inputs import MockInputs
from proxy.offline.static_discovery import StaticDiscovery
from proxy.policy.enforcement import enforced
from proxy.policy.load import Bundle
from proxy.review.exclusions import Exclusions, ExclusionSettings
from proxy.review.routing import Jurisdiction
from proxy.settings.parser import flag_options, name_of
from proxy.values.go.duration import parse_duration
from proxy.values.json import Json, text_at
from proxy.values.kubernetes.workloads import TEMPLATE_PATHS
from proxy.values.wildcard import has_wildcard

if TYPE_CHECKING:
    from proxy.offline.blocking_cluster import BlockingCluster

_EXCLUSIONS: Final = [each for each in fields(ExclusionSettings) if type(each.default) is tuple]


def _lifetime(text: str) -> timedelta:
    nanoseconds = parse_duration(text)
    if nanoseconds is None or nanoseconds <= 0:
        raise argparse.ArgumentTypeError(f'"{text}" is not a duration above zero, such as 168h')
    return timedelta(seconds=nanoseconds / 1e9)


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("policies", nargs="*", metavar="POLICY", help="the new policies and their exceptions")
    add = parser.add_argument_group("input").add_argument
    add_paths = partial(add, action=Paths, nargs="+", default=[], metavar="PATH")
    add_paths("-r", "--resource", help="judge the objects in files")
    add_paths("--audit-log", help="judge the requests in a log; oldest file first")
    add_paths("--baseline", help="the policies in force now (default none)")
    add("--enforce", action="store_true", help="take the new policies as enforcing, also where they say Audit")
    add("-n", "--namespace", default="", metavar="NAME", help="only what is in this namespace")
    add("-u", "--userinfo", action=OnePath, metavar="FILE", help="the requester of stored objects and of files")
    add_paths("--context-file", help="objects for lookups to read")
    add("--call-services", action="store_true", help="with --cluster: let rules call services")
    add = parser.add_argument_group("output").add_argument
    add("-o", "--output", choices=("text", "json", "html"), default="text", help="default text")
    add("--strict", action="store_true", help="exit 1 also for a cannot tell, or a damaged line")
    add("--draft-exceptions", type=Path, metavar="FILE", help="write exceptions for what is newly refused")
    add("--draft-lifetime", type=_lifetime, default="720h", metavar="DURATION", help="until they expire (default 720h)")
    add_cluster_flags(parser, "judge stored objects, or with -r or --audit-log only answer lookups")
    add_registry_flags(parser)
    add_loading_flags(parser)
    add = parser.add_argument_group("what serve leaves out").add_argument
    add("--install-namespace", default="admission-proxy", metavar="NS", help="default admission-proxy")
    for each in _EXCLUSIONS:
        add(f"--{name_of(each)}", default=[], **flag_options(each))


def run(arguments: argparse.Namespace) -> int:
    inputs = InputFiles(limits_of(arguments))
    _place_followers(arguments, inputs)
    _check_flags(arguments)
    with (
        cluster_of(arguments, drafts_exceptions=bool(arguments.draft_exceptions)) as cluster,
        registry_of(arguments) as registry,
    ):
        command = _ImpactCommand(arguments, inputs, cluster, registry)
        report = command.report()
    if arguments.output == "text":
        write_text(report, Terminal(sys.stdout, remove_color=arguments.remove_color))
    else:
        sys.stdout.write(as_json(report) if arguments.output == "json" else as_page(report))
    totals = report.tally.totals
    is_unsure = arguments.strict and (totals[Effect.CANNOT_TELL] or report.damaged_lines)
    return 1 if totals[Effect.NEWLY_REFUSED] or report.tally.stalls or command.is_incomplete or is_unsure else 0


def _place_followers(arguments: argparse.Namespace, inputs: InputFiles) -> None:
    """The baseline holds policies too, so what follows it is the new set only if nothing else is."""
    in_baseline = [each for each in followers_of(arguments) if each.destination == "baseline"]
    place_followers(arguments, inputs, stays=lambda each: each in in_baseline or _is_log(each))
    if in_baseline and not arguments.policies:
        if len(in_baseline) > 1:
            raise InputError("it is not clear where the baseline ends: name the new policies before --baseline")
        move_to_policies(arguments, in_baseline[0])


def _is_log(follower: Follower) -> bool:
    if follower.destination != "audit_log" or is_pipe(follower.path):
        return False
    try:
        return any(event for file in _log_files([follower.path]) for event in LogReader().events(file))
    except InputError:
        return False


def _log_files(paths: Sequence[str]) -> list[Path]:
    return find_files((path for path in paths if path != STDIN), lambda name: not name.startswith("."))


def _check_flags(arguments: argparse.Namespace) -> None:
    if not arguments.policies:
        raise InputError("name a file or folder with the new policies")
    if not (arguments.cluster or arguments.resource or arguments.audit_log):
        raise InputError("name what to judge, with --cluster, --resource or --audit-log")
    if arguments.resource and arguments.audit_log:
        raise InputError("--resource and --audit-log cannot go together")
    if arguments.userinfo and arguments.audit_log:
        raise InputError("--userinfo cannot go with --audit-log, which names its own requesters")
    if arguments.call_services and not arguments.cluster:
        raise InputError("--call-services needs --cluster")
    paths = [*arguments.policies, *arguments.baseline, *arguments.resource, *arguments.audit_log]
    if [*paths, *arguments.context_file].count(STDIN) > 1:
        raise InputError("standard input can be named only once")
    if arguments.draft_exceptions and arguments.draft_exceptions.exists():
        raise InputError(f"{arguments.draft_exceptions} exists, and drafts are written only to a new file")


class _ImpactCommand:
    def __init__(
        self,
        arguments: argparse.Namespace,
        inputs: InputFiles,
        cluster: "BlockingCluster | None",
        registry: LiveSource | None,
    ) -> None:
        self.is_incomplete = False
        self._arguments = arguments
        self._inputs = inputs
        self._cluster = cluster
        self._notes: list[str] = []
        self._errors = Terminal(sys.stderr, remove_color=arguments.remove_color)
        self._log = LogReader()
        stored = self._stored_companions()
        new = self._load(arguments.policies, stored, is_new=True)
        baseline = self._load(arguments.baseline, stored, is_new=False) if arguments.baseline else Bundle()
        self._rules = [rule for policy in (*new.policies, *baseline.policies) for rule in policy.rules]
        self._notes += untried_rules(new, has_requests=bool(arguments.audit_log))
        given = MockInputs(inputs)
        given.add_cluster_objects(arguments.context_file)
        if arguments.userinfo:
            given.add_user(arguments.userinfo)
        self._lookups = self._new_lookups(new, baseline, given.objects)
        self._lookups.registry = registry
        excluded = ExclusionSettings(**{each.name: tuple(getattr(arguments, each.name)) for each in _EXCLUSIONS})  # type: ignore[arg-type]
        jurisdiction = Jurisdiction(arguments.install_namespace, exclusions=Exclusions.of(excluded))
        comparer = Comparer(new, baseline, self._lookups, jurisdiction)
        requester = given.requester if arguments.userinfo else {}
        self._assessment = Assessment(comparer, self._lookups, requester, arguments.namespace)

    def _stored_companions(self) -> list[Document]:
        """The cluster's exceptions and global context entries, which serve the policies of both sets."""
        if self._cluster is None:
            return []
        stored = self._cluster.policy_documents(only_exceptions=True) if self._arguments.exception_namespace else []
        kind = "GlobalContextEntry"
        if entries := next((each for each in self._cluster.resources if each.kind == kind), None):
            try:
                stored += (
                    Document(each, f"{kind}/{each['metadata']['name']}") for each in self._cluster.objects(entries)
                )
            except InputError as error:
                self._notes.append(str(error))  # A rule that reads one is then in doubt.
        return [each for each in stored if not exception_is_unlisted(each, self._arguments)]

    def _load(self, paths: Sequence[str], stored: Sequence[Document], *, is_new: bool) -> Bundle:
        documents = self._inputs.documents(paths)
        if found := kustomizations_over_policies(paths, documents, self._inputs.limits):
            raise InputError(how_to_build(found[0], "impact - ..."))
        if is_new and self._arguments.enforce:
            for document in documents:
                document.value = enforced(document.value)
        given = {_full_name(each.value) for each in documents}
        stored = [each for each in stored if _full_name(each.value) not in given]
        bundle = load_policies([*documents, *stored], options_of(self._arguments))
        own = [finding for finding in bundle.findings if finding.document not in stored]
        if is_new and (mistakes := [str(each) for each in own if each.problem.fault is Fault.INVALID]):
            raise InputError("\n".join(mistakes))
        if not (bundle.policies or bundle.findings):
            raise InputError(f"there is no policy in {', '.join(paths)}")
        self._notes += map(str, bundle.findings)
        # Rules get the time of each logged request, at which an exception that is gone by now may still have counted.
        self._notes += (f"the exception {each.key} has expired" for each in bundle.exceptions if each.expires <= time())
        bundle.exceptions = [each for each in bundle.exceptions if each.expires > time()]
        return bundle

    def _new_lookups(self, new: Bundle, baseline: Bundle, objects: Sequence[Json]) -> KnownLookups:
        kinds = StaticDiscovery({target.kind for rule in self._rules for target in rule.match.targets})
        entries = list({entry.name: entry for entry in (*baseline.global_entries, *new.global_entries)}.values())
        if self._cluster:
            self._cluster.lookups.set_global_entries(entries)
            for each in self._cluster.resources:
                kinds.define(each.group, each.kind, each.plural, namespaced=each.namespaced)
        lookups = KnownLookups(kinds, entries, self._cluster, calls_services=self._arguments.call_services)
        for value in objects:
            kinds.learn(value)
        for value in objects:
            lookups.add(value)
        return lookups

    def report(self) -> ImpactReport:
        arguments = self._arguments
        with Progress("events" if arguments.audit_log else "objects", self._errors) as progress:
            if arguments.audit_log:
                self._replay_logs(progress)
            elif arguments.resource:
                self._read_files(progress)
            elif self._cluster:
                self._read_cluster(self._cluster, progress)
        tally = self._assessment.finish()
        if self._lookups.asked_live and arguments.audit_log:
            self._notes.append("lookups were answered as things are now, and not as they were")
        if tally.totals[Effect.NEWLY_AUDITED] and not arguments.enforce:
            self._notes.append("--enforce shows what the Audit rules would refuse")
        if arguments.draft_exceptions:
            self._write_drafts(tally, arguments.draft_exceptions)
        noun = "request" if arguments.audit_log else "object"
        return ImpactReport(tally, noun, list(dict.fromkeys(self._notes)), self._log.damaged)

    def _replay_logs(self, progress: Progress) -> None:
        named = self._arguments.audit_log
        files = _log_files(named)

        def events() -> Iterator[Json]:
            for path in [*files, *([STDIN] if STDIN in named else ())]:
                for event in self._log.events(path):
                    progress.advance()
                    yield event

        replay = Replay(self._rules, self._lookups.kinds)
        for attempt in replay.attempts(events()):
            self._assessment.add_logged(attempt)
        if not self._log.read:
            raise InputError(f"there is no audit event in {', '.join(named)}")
        self._notes += (f"{reason} that were left out: {count}" for reason, count in replay.left_out.items())
        if self._log.damaged:
            self._notes += [f"{counted(self._log.damaged, 'damaged line')} could not be read", *self._log.damage]

    def _read_files(self, progress: Progress) -> None:
        is_empty = True
        for value in self._inputs.resources(self._arguments.resource):
            is_empty = False
            progress.advance()
            self._assessment.add_manifest(value)
        if is_empty:
            raise InputError(f"there is no resource in {', '.join(self._arguments.resource)}")

    def _read_cluster(self, cluster: "BlockingCluster", progress: Progress) -> None:
        from proxy.kube.stored_objects import first_versions, matchable_resources

        namespace = self._arguments.namespace
        matchable = matchable_resources(cluster.resources, self._rules)
        if any(resource.kind in TEMPLATE_PATHS for resource in matchable):
            # Their templates tell of Pods that do not exist yet, and their owners name the workloads.
            built_in = [each for each in cluster.resources if each.group in ("", "apps", "batch")]
            controllers = [each for each in built_in if TEMPLATE_PATHS.get(each.kind)]
            matchable = first_versions([*controllers, *matchable])
        for resource in matchable:
            try:
                for value in cluster.objects(resource, namespace) if resource.namespaced or not namespace else ():
                    progress.advance()
                    self._assessment.add_stored(value, resource.plural)
            except InputError as error:
                self._errors.line(f"Error: {error}", "error")
                self._notes.append(str(error))
                self.is_incomplete = True

    def _write_drafts(self, tally: EffectTally, path: Path) -> None:
        arguments = self._arguments
        listed = (each for each in arguments.exception_namespace if not has_wildcard(each))
        namespace = next(listed, arguments.install_namespace)
        drafts = list(draft_exceptions(tally.offences, namespace, datetime.now(UTC) + arguments.draft_lifetime))
        try:
            with path.open("x", encoding="utf-8") as file:
                file.write("---\n".join(map(dump_yaml, drafts)) or "# Nothing needs an exception.\n")
        except OSError as error:
            raise unreadable(path, error) from None
        self._notes.append(f"wrote {counted(len(drafts), 'exception')} for the namespace {namespace} to {path}")
        if tally.inexcusable:
            self._notes.append(f"no exception could be drafted for {counted(tally.inexcusable, 'refusal')}")


def _full_name(value: Json) -> str:
    group = text_at(value, "apiVersion").partition("/")[0]
    namespace, name = (text_at(value, "metadata", field) for field in ("namespace", "name"))
    return f"{group}/{text_at(value, 'kind')}/{namespace}/{name}"
