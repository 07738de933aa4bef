"""`admission-proxy doctor`: audit webhook configurations."""

import argparse
import asyncio
import json
import sys
from collections import Counter
from collections.abc import Sequence
from contextlib import AsyncExitStack
from itertools import groupby
from pathlib import Path
from urllib.parse import urlsplit

from proxy.app.settings import GROUPS
from proxy.cli.output.terminal import Terminal, counted
from proxy.doctor.audit import audit
from proxy.doctor.checks.tls_probe import Prober
from proxy.doctor.dependencies import Dependencies
from proxy.doctor.findings import AuditFinding, Severity
from proxy.doctor.webhook_config import CONFIGURATION_PATHS, AuditedWebhook, read_hooks
from proxy.documents.files import DEFAULT_LIMITS, Document, InputError
from proxy.egress.guard import EgressGuard
from proxy.egress.settings import EgressSettings
from proxy.kube.client import KubeClient, in_cluster
from proxy.kube.errors import KubeError
from proxy.kube.installation import CONFIGURATION_KINDS
from proxy.kube.reconciler import describe
from proxy.offline.input_files import InputFiles, fields_of
from proxy.settings.parser import Settings, add_flags
from proxy.values.json import Json, text_at

_COLOURS = {Severity.DEGRADED: "fail", Severity.WARNING: "warn", Severity.NOTE: "faint"}


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "The exit status is 1 when a finding is Degraded."
    add = parser.add_argument
    add("files", nargs="*", metavar="FILE", help="files or folders with webhook configurations; - is standard input")
    add("--kubeconfig", type=Path, metavar="FILE", help="the cluster to audit, or to look up the files' Services in")
    add("-o", "--output", choices=("text", "json"), default="text", help="json prints a list of conditions")
    add(
        "--probe",
        action=argparse.BooleanOptionalAction,
        help="try a TLS handshake with each webhook (default: only in a Pod, for its own cluster)",
    )
    add_flags(parser, [EgressSettings])


def run(arguments: argparse.Namespace) -> int:
    if not (arguments.files or arguments.kubeconfig or in_cluster()):
        raise InputError("name the files to audit, or a cluster with --kubeconfig FILE")
    try:
        hooks, findings = asyncio.run(_examine(arguments))
    except KubeError as error:
        raise InputError(describe(error)) from None
    if arguments.output == "json":
        print(json.dumps(_conditions(findings), indent=2))
    else:
        _print(findings, len(hooks))
    return int(_is_degraded(findings))


async def _examine(arguments: argparse.Namespace) -> tuple[list[AuditedWebhook], list[AuditFinding]]:
    guard = EgressGuard(Settings(GROUPS, arguments)[EgressSettings])
    documents = InputFiles(DEFAULT_LIMITS).documents(arguments.files)
    configurations = [each for each in documents if text_at(each.value, "kind") in CONFIGURATION_KINDS]
    if arguments.files and not configurations:
        raise InputError(f"the files hold no {' or '.join(CONFIGURATION_KINDS)}")
    own_cluster = not (arguments.files or arguments.kubeconfig)
    async with AsyncExitStack() as cleanup:
        client = None
        if arguments.kubeconfig or own_cluster:
            client = await KubeClient.connect(arguments.kubeconfig)
            cleanup.push_async_callback(client.close)
            server = urlsplit(client.server)
            guard.forbid(server.hostname or "", server.port or 443)
            configurations = configurations or await _stored_configurations(client)
        hooks: list[AuditedWebhook] = []
        for configuration in configurations:
            with fields_of(configuration) as root:
                hooks += read_hooks(root)
        probes = own_cluster if arguments.probe is None else arguments.probe
        dependencies = Dependencies((each.value for each in documents), client)
        return hooks, await audit(hooks, dependencies, Prober(guard) if probes else None)


async def _stored_configurations(client: KubeClient) -> list[Document]:
    return [
        Document(item | {"kind": kind}, f"{kind}/{text_at(item, 'metadata', 'name')}")
        for kind, path in zip(CONFIGURATION_KINDS, CONFIGURATION_PATHS, strict=True)
        async for page in client.list_pages(path)
        for item in page["items"]
    ]


def _is_degraded(findings: Sequence[AuditFinding]) -> bool:
    return any(finding.severity is Severity.DEGRADED for finding in findings)


def _conditions(findings: Sequence[AuditFinding]) -> list[Json]:
    healthy = {"type": "Degraded", "status": "False", "reason": "AsExpected", "message": "no webhook is degraded"}
    return ([] if _is_degraded(findings) else [healthy]) + [
        {
            "type": finding.severity,
            "status": "True",
            "reason": finding.reason,
            "message": finding.message,
            "configuration": str(finding.hook.configuration),
            "webhook": finding.hook.name,
        }
        for finding in findings
    ]


def _print(findings: Sequence[AuditFinding], hooks: int) -> None:
    terminal = Terminal(sys.stdout)
    for configuration, group in groupby(findings, lambda finding: finding.hook.configuration):
        terminal.line(str(configuration))
        for finding in group:
            terminal.line(f"  {finding.severity:<8} {finding.reason}: {finding.message}", _COLOURS[finding.severity])
        terminal.line()
    counts = Counter(finding.severity for finding in findings)
    terminal.line(
        f"{counted(hooks, 'webhook')} audited: {counted(counts[Severity.DEGRADED], 'fault')}, "
        f"{counted(counts[Severity.WARNING], 'warning')}, {counted(counts[Severity.NOTE], 'check')} not made"
    )
