"""What becomes of the stored policies and exceptions. The compilers say what runs; nothing is listed here."""

from collections.abc import Mapping, Sequence

from proxy.documents.fields import dotted
from proxy.documents.files import Document
from proxy.kube.kyverno_presence import KyvernoController
from proxy.migration.kyverno_installation import KyvernoInstallation
from proxy.migration.plan import MigrationPlan, ReportSection
from proxy.model.rule import Policy
from proxy.policy.dispatch import Compiled
from proxy.policy.lint.mistakes import find_mistakes
from proxy.policy.lint.notebook import Topic
from proxy.policy.load import Bundle
from proxy.review.bypass import SYSTEM_NAMESPACES
from proxy.review.report import is_broken
from proxy.schemas.catalog import KindCatalog
from proxy.values.json import text_at


def note_policies(bundle: Bundle, compiled: Mapping[Document, Compiled], plan: MigrationPlan) -> None:
    catalog = KindCatalog()
    for document in compiled:
        for mistake in find_mistakes(document.value, catalog):
            if mistake.topic is Topic.REDACTED:
                plan.note(ReportSection.REDACTED, f"{document.source}: {mistake}")
    for finding in bundle.findings:
        document, problem, policy = finding.document, finding.problem, compiled.get(finding.document)
        rules = [rule for rule in policy.rules if problem.rule in ("", rule.name)] if isinstance(policy, Policy) else []
        text = f"{document.source}{f', rule {problem.rule}' if problem.rule else ''}: {problem.fault}: {problem}."
        if _is_exception(document):
            plan.note(ReportSection.EXCEPTIONS, f"{text} It excuses nothing.", settle_first=True)
            continue
        if problem.setting:
            text += f" It needs {problem.setting}."
        if any(rule.fails_closed and is_broken(rule) for rule in rules):
            text += " Once Kyverno hands over, it refuses every request that it matches."
        plan.note(ReportSection.NOT_RUN, text, settle_first=True)
    for policy in bundle.policies:
        for place, caution in (
            each for rule in policy.rules if not rule.generated_from for each in rule.facts.cautions
        ):
            plan.note(ReportSection.SETTINGS, f"{policy.kind}/{policy.key}: {dotted(place)}: {caution}.")
        if policy.namespace in SYSTEM_NAMESPACES:
            text = f"{policy.kind}/{policy.key}: requests in {policy.namespace} are never checked."
            plan.note(ReportSection.NOT_RUN, text, settle_first=True)


def carry_exceptions(kyverno: KyvernoInstallation, documents: Sequence[Document], plan: MigrationPlan) -> None:
    """The exceptions that count today go on counting, and no namespace gains the right to write one."""
    exceptions = [each for each in documents if _is_exception(each)]
    held_in = sorted({_namespace(each) for each in exceptions})
    flags = kyverno.flags(KyvernoController.ADMISSION)
    listed = flags.get("exceptionNamespace", "")
    counting = []
    if flags.get("enablePolicyException") == "true":
        # Since 1.13, an empty flag means no namespace.
        if listed == "*" or (not listed and kyverno.version < (1, 13)):
            counting = held_in
            plan.note(
                ReportSection.EXCEPTIONS,
                "Kyverno takes exceptions from every namespace, so any team that can write one can excuse anything. "
                f"The values list only those that hold one today: {', '.join(counting) or 'none'}.",
            )
        elif listed:
            counting = [listed]
            held = sum(_namespace(each) == listed for each in exceptions)
            plan.note(ReportSection.EXCEPTIONS, f"They go on counting in {listed}, which holds {held}.")
    for namespace in counting:
        plan.add("exceptionNamespaces", namespace)
    for each in exceptions:
        if KyvernoController.ADMISSION not in kyverno.deployments:
            text = f"{each.source} counts only if you add {_namespace(each)} to exceptionNamespaces."
            plan.note(ReportSection.EXCEPTIONS, text, settle_first=True)
        elif _namespace(each) not in counting:
            plan.note(ReportSection.EXCEPTIONS, f"{each.source} does not count in Kyverno, and will not count here.")
    if stored := [each.source for each in documents if _namespace(each) == kyverno.namespace != ""]:
        plan.note(ReportSection.OWN_NAMESPACE, f"Do not delete the namespace, which holds {', '.join(stored)}.")


def _is_exception(document: Document) -> bool:
    return text_at(document.value, "kind") == "PolicyException"


def _namespace(document: Document) -> str:
    return text_at(document.value, "metadata", "namespace")
