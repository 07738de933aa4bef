"""From a cluster to the plan for it."""

from collections.abc import Sequence

from proxy.documents.files import Document
from proxy.kube.discovery import Resource
from proxy.migration.configuration import carry_configuration
from proxy.migration.kyverno_installation import KyvernoInstallation
from proxy.migration.plan import MigrationPlan, ReportSection
from proxy.migration.policies import carry_exceptions, note_policies
from proxy.migration.rights import carry_background_work, carry_lookup_rights
from proxy.offline.load_policies import load_policies
from proxy.policy.dispatch import Compiled
from proxy.policy.options import CompileOptions


def compare(
    kyverno: KyvernoInstallation, documents: Sequence[Document], resources: Sequence[Resource], options: CompileOptions
) -> MigrationPlan:
    """The differences and the values."""
    compiled: dict[Document, Compiled] = {}
    plan, bundle = MigrationPlan(), load_policies(documents, options, compiled.__setitem__)
    note_policies(bundle, compiled, plan)
    carry_exceptions(kyverno, documents, plan)
    carry_configuration(kyverno, bundle.policies, plan)
    carry_lookup_rights(kyverno, bundle, plan)
    carry_background_work(kyverno, bundle, resources, plan)
    plan.differences.sort(key=lambda each: list(ReportSection).index(each.section))
    return plan
