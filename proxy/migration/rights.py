"""The rights that the policies need from us. None is granted that Kyverno lacks, since tenants write policies too."""

from collections.abc import Iterator, Sequence
from typing import Final

from proxy.kube.access_review import Right, right_for
from proxy.kube.discovery import Resource
from proxy.kube.kyverno_presence import KyvernoController
from proxy.kube.stored_objects import first_versions
from proxy.migration.kyverno_installation import KyvernoInstallation
from proxy.migration.plan import MigrationPlan, ReportSection
from proxy.migration.roles import READ_VERBS, ControllerRoles, rules_allow
from proxy.model.facts import ApiRead
from proxy.model.lookup import HOLE, ApiCall
from proxy.model.rule import Phase, Rule
from proxy.model.writes import KindUse
from proxy.policy.load import Bundle
from proxy.values.json import Json, dig, list_at
from proxy.values.wildcard import has_wildcard, matches

_READ_BY_DEFAULT: Final = {
    "": "configmaps limitranges namespaces nodes persistentvolumeclaims pods resourcequotas serviceaccounts services",
    "apps": "daemonsets deployments replicasets statefulsets",
    "autoscaling": "horizontalpodautoscalers",
    "batch": "cronjobs jobs",
    "discovery.k8s.io": "endpointslices",
    "networking.k8s.io": "ingressclasses ingresses networkpolicies",
    "policy": "poddisruptionbudgets",
    "storage.k8s.io": "storageclasses",
}
DEFAULT_LOOKUP_RULES: Final = (
    *(
        {"apiGroups": [group], "resources": names.split(), "verbs": [*READ_VERBS]}
        for group, names in _READ_BY_DEFAULT.items()
    ),
    {"apiGroups": ["authorization.k8s.io"], "resources": ["subjectaccessreviews"], "verbs": ["create"]},
    {
        "apiGroups": ["rbac.authorization.k8s.io"],
        "resources": ["clusterrolebindings", "rolebindings"],
        "verbs": ["list"],
    },
)
"""What the chart grants with no value changed. A test holds the two together."""

_NOBODYS: Final = "which no ClusterRole of Kyverno's grants either"
_WRITE_VERBS: Final = {
    Phase.GENERATE: ("create", "update", "patch", "delete"),
    Phase.MUTATE_EXISTING: ("update", "patch"),
    Phase.DELETE: ("delete",),
}


def carry_lookup_rights(kyverno: KyvernoInstallation, bundle: Bundle, plan: MigrationPlan) -> None:
    roles = ControllerRoles(kyverno, KyvernoController.ADMISSION, KyvernoController.REPORTS)
    anyones = ControllerRoles(kyverno, *KyvernoController)
    _carry_roles(roles, "lookups.extraRules", plan, only_reads=True)
    labelled = [
        rule
        for role in ControllerRoles(kyverno, KyvernoController.ADMISSION).labelled
        for rule in list_at(role, "rules")
    ]
    for reader, read, home, is_background in _reads(bundle):
        right = right_for(read, home)
        granted = (*DEFAULT_LOOKUP_RULES, *labelled, *list_at(plan.values, "lookups", "extraRules"))
        if right is None:
            if read.path.resource:
                text = (
                    f"{reader} looks up a resource that a variable chooses. Put what it may be in lookups.extraRules."
                )
                plan.note(ReportSection.RIGHTS, text)
        elif read.place[-2:-1] == ("secrets",) and read.path.namespace == HOLE:
            text = f"{reader} signs in to a registry with the Secret {right.name} of the engine's own namespace."
            advice = "Copy it to ours, where the values let us get it."
            plan.add("registries.policySecrets", right.name)
            plan.note(ReportSection.RIGHTS, f"{text} {advice}", settle_first=True)
        elif rules_allow(granted, right):
            continue
        elif not (anyones if is_background else roles).allow(right):
            text = f"{reader} needs to {right}, {_NOBODYS}. If a Role grants it, bind that to our accounts too."
            plan.note(ReportSection.RIGHTS, text, settle_first=True)
        elif not (is_background and right.resource == "secrets"):  # That is for reconcile's account alone.
            # With `list` and `watch`, repeated lookups come from memory. Secrets are never kept.
            wider = READ_VERBS if right.verb != "create" and right.resource != "secrets" else (right.verb,)
            verbs = [verb for verb in wider if verb == right.verb or roles.allow(right._replace(verb=verb, name=""))]
            plan.add("lookups.extraRules", _rule(right, verbs, named=verbs == ["get"]))
            plan.note(ReportSection.RIGHTS, f"{reader} needs to {right}. The values grant it.")


def _reads(bundle: Bundle) -> Iterator[tuple[str, ApiRead, str, bool]]:
    for policy in bundle.policies:
        for rule in policy.all_rules:
            for read in rule.facts.reads:
                yield f"{policy.kind}/{policy.key}", read, policy.namespace, rule.facts.writes is not None
    for entry in bundle.global_entries:
        if isinstance(entry.source, ApiCall):
            yield f"GlobalContextEntry/{entry.name}", ApiRead((), entry.source.path, entry.source.method), "", False


def _rule(right: Right, verbs: Sequence[str], *, named: bool = False) -> Json:
    resource = "/".join(filter(None, (right.resource, right.subresource)))
    rule = {"apiGroups": [right.group], "resources": [resource], "verbs": list(verbs)}
    return rule | {"resourceNames": [right.name]} if named and right.name else rule


def _carry_roles(roles: ControllerRoles, path: str, plan: MigrationPlan, *, only_reads: bool = False) -> None:
    if names := ", ".join(role["metadata"]["name"] for role in roles.labelled):
        plan.set("rbac.kyvernoLabels", True)
        plan.note(
            ReportSection.RIGHTS, f"Roles with Kyverno's labels stay in effect, through rbac.kyvernoLabels: {names}."
        )
    for role in roles.added:
        for rule in list_at(role, "rules"):
            verbs = list_at(rule, "verbs")
            if only_reads:
                verbs = [verb for verb in READ_VERBS if {verb, "*"} & set(verbs)]
            if verbs and "resources" in rule:
                plan.add(path, rule | {"verbs": verbs})
                what = "The rights to read" if only_reads else "The rights"
                plan.note(
                    ReportSection.RIGHTS, f"{what} of the ClusterRole {role['metadata']['name']} are copied to {path}."
                )


def carry_background_work(
    kyverno: KyvernoInstallation, bundle: Bundle, resources: Sequence[Resource], plan: MigrationPlan
) -> None:
    if kyverno.runs(KyvernoController.REPORTS):
        plan.set("scan.enabled", True)
    if kyverno.runs(KyvernoController.CLEANUP):
        text = "The label cleanup.kyverno.io/ttl needs reconcile.enabled, and the right to delete in reconcile.rules."
        plan.note(ReportSection.BACKGROUND, text)
    writing = [policy for policy in bundle.policies if policy.write_rules]
    if not writing:
        return
    plan.set("reconcile.enabled", True)
    names = ", ".join(f"{policy.kind}/{policy.key}" for policy in writing)
    plan.note(
        ReportSection.BACKGROUND, f"The values turn reconcile on, which takes over when Kyverno is gone, for {names}."
    )
    roles = ControllerRoles(kyverno, KyvernoController.BACKGROUND, KyvernoController.CLEANUP)
    _carry_roles(roles, "reconcile.rules", plan)
    for rule in (rule for policy in writing for rule in policy.write_rules):
        _grant_writes(rule, roles, resources, plan)


def _grant_writes(rule: Rule, roles: ControllerRoles, resources: Sequence[Resource], plan: MigrationPlan) -> None:
    facts, writer = rule.facts.writes, f"{rule.policy.kind}/{rule.policy.key}"
    assert facts is not None
    triggers = [KindUse(f"{each.group}/*", each.kind, "") for each in rule.match.targets if not each.implied]
    needs = [(use, (*READ_VERBS, *_WRITE_VERBS[rule.phase])) for use in facts.written]
    needs += [(use, READ_VERBS) for use in (*facts.cloned, *triggers)]
    needs += [(KindUse("v1", "Secret", ""), ("get",)) for read in rule.facts.reads if read.path.resource == "secrets"]
    for use, verbs in needs:
        if HOLE in use.kind + use.api_version or has_wildcard(use.kind):
            text = f"{writer} works on kinds that its text does not name. Put what they may be in reconcile.rules."
            plan.note(ReportSection.RIGHTS, text, settle_first=True)
            continue
        for resource in _served(use, resources):
            right = Right("", resource.group, resource.plural, "", subresource=use.subresource)
            held = [verb for verb in verbs if roles.allow(right._replace(verb=verb))]
            granted = list_at(plan.values, "reconcile", "rules")
            if lacking := [verb for verb in held if not rules_allow(granted, right._replace(verb=verb))]:
                plan.add("reconcile.rules", _rule(right, lacking))
            if refused := ", ".join(verb for verb in verbs if verb not in held):
                plan.note(ReportSection.RIGHTS, f"{writer} may need to {right._replace(verb=refused)}, {_NOBODYS}.")
        if rule.policy.namespace and use in (*facts.written, *facts.cloned):
            if use.kind not in (dig(plan.values, "reconcile", "tenantWrites") or ()):
                text = f"{writer} writes or copies {use.kind}, so the values let every namespace's policies do that."
                plan.note(ReportSection.BACKGROUND, f"{text} Take it out of reconcile.tenantWrites if they should not.")
            plan.add("reconcile.tenantWrites", use.kind)


def _served(use: KindUse, resources: Sequence[Resource]) -> list[Resource]:
    group = "*" if use.api_version == "*" else use.api_version.rpartition("/")[0]
    return first_versions(
        each for each in resources if use.kind in (each.kind, each.plural) and matches(group, each.group)
    )
