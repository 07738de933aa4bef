"""`migrate`: what would differ after a switch from Kyverno, our chart's values, and the steps."""

import argparse
import json
import sys
import textwrap
from itertools import groupby
from pathlib import Path

from proxy.cli.output.terminal import Terminal, counted
from proxy.documents.files import dump_yaml
from proxy.kube.kyverno_presence import KyvernoController
from proxy.migration.keep_crds import keep_crds, policy_resources
from proxy.migration.kyverno_installation import KyvernoInstallation, read_installation
from proxy.migration.plan import MigrationPlan
from proxy.migration.planner import compare
from proxy.migration.steps import Shell, Switch
from proxy.offline.blocking_cluster import open_cluster
from proxy.policy.options import CompileOptions


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--kubeconfig", type=Path, metavar="FILE", help="default $KUBECONFIG, or ~/.kube/config")
    add("--context", metavar="NAME", help="a context of the kubeconfig")
    add = parser.add_mutually_exclusive_group().add_argument
    add("-o", "--output-format", choices=("text", "values", "json"), help="values prints the chart's values alone")
    add("--keep-crds", action="store_true", help="protect the policy CRDs from helm uninstall; the only write")


def run(arguments: argparse.Namespace) -> int:
    terminal, options = Terminal(sys.stdout), CompileOptions()
    with open_cluster(arguments.kubeconfig, arguments.context, options) as cluster:
        if arguments.keep_crds:
            for done in keep_crds(cluster):
                terminal.line(done)
            return 0
        kyverno, documents = read_installation(cluster), cluster.policy_documents()
        plan = compare(kyverno, documents, cluster.resources, options)
        switch = Switch(kyverno, plan, Shell(arguments.kubeconfig, arguments.context))
        plan.steps = switch.steps(policy_resources(cluster))
    if arguments.output_format == "values":
        print(dump_yaml(plan.values), end="")
    elif arguments.output_format == "json":
        differences, steps = ([each._asdict() for each in part] for part in (plan.differences, plan.steps))
        print(json.dumps({"differences": differences, "values": plan.values, "steps": steps}, indent=2))
    else:
        _print(terminal, f"{_summary(kyverno)} The cluster holds {counted(len(documents), 'policy object')}.", plan)
    return 0


def _summary(kyverno: KyvernoInstallation) -> str:
    if not kyverno.namespace:
        return "Only Kyverno's webhook configurations are left." if kyverno.configurations else "Kyverno is not here."
    running = ", ".join(each for each in KyvernoController if kyverno.runs(each)) or "none"
    return f"Kyverno is installed in {kyverno.namespace}. Controllers that run: {running}."


def _print(terminal: Terminal, summary: str, plan: MigrationPlan) -> None:
    def paragraph(text: str, first: str, colour: str = "") -> None:
        wrapper = textwrap.TextWrapper(110, first, " " * len(first), break_long_words=False, break_on_hyphens=False)
        for line in wrapper.wrap(text):
            terminal.line(line, colour)

    paragraph(summary, "")
    terminal.line()
    terminal.line("WHAT WOULD DIFFER (! marks what to settle first)" if plan.differences else "NOTHING WOULD DIFFER")
    for section, differences in groupby(plan.differences, lambda each: each.section):
        terminal.line()
        terminal.line(section)
        for each in differences:
            paragraph(each.text, "  ! " if each.settle_first else "  - ", "warn" if each.settle_first else "")
    terminal.lines("\nCHART VALUES\n\n")
    terminal.lines(dump_yaml(plan.values), "  ")
    terminal.lines("\nSTEPS (to go back several, take their ways back from the last to the first)")
    for number, step in enumerate(plan.steps, 1):
        terminal.lines(f"\n{number}. {step.title}")
        paragraph(step.explanation, "   ")
        terminal.line()
        for command in step.commands:
            terminal.line(f"     {command}")
        terminal.lines("\n   Way back:" + ("" if step.way_back else " there is nothing to undo."))
        for command in step.way_back:
            terminal.line(f"     {command}", "faint")
