"""Kyverno's ConfigMap and flags, as our values and as what has no counterpart."""

import re
from collections.abc import Sequence
from typing import Final

from proxy.documents.files import InputError
from proxy.kube.kyverno_handover import RETIRING, YIELDING
from proxy.kube.kyverno_presence import KyvernoController
from proxy.migration.kyverno_installation import KyvernoInstallation
from proxy.migration.plan import MigrationPlan, ReportSection
from proxy.model.request import NAME_LABEL
from proxy.model.rule import Policy
from proxy.policy.match.kind_pattern import UNWATCHED_KINDS
from proxy.review.bypass import SYSTEM_NAMESPACES
from proxy.review.exclusions import ObjectFilter
from proxy.values.json import Json, list_at, map_at, text_at
from proxy.values.kubernetes.plurals import plural_of
from proxy.values.kubernetes.selector import from_label_selector, label_terms_of
from proxy.values.kubernetes.virtual_resources import is_virtual
from proxy.values.wildcard import has_wildcard, matches

_READ_KEYS: Final = {"resourceFilters", "webhooks", "matchConditions", "excludeUsernames", "excludeGroups"}
_DEFAULTS: Final = {"defaultRegistry": "docker.io", "enableDefaultRegistryMutation": "true"}
_ROLE_KEYS: Final = ("excludeRoles", "excludeClusterRoles")
_READ_FLAGS: Final = {"enablePolicyException", "exceptionNamespace", "webhookTimeout", "imagePullSecrets"}
_FLAGS_THAT_MATTER: Final = {
    ("forceFailurePolicyIgnore", "true"): "each policy's own failurePolicy holds here, and its default is Fail",
    ("protectManagedResources", "true"): "users can edit generated objects here, and synchronize puts them back",
    ("autoUpdateWebhooks", "false"): "Kyverno may not act on the steps that edit its ConfigMap; turn it on first",
}


def carry_configuration(kyverno: KyvernoInstallation, policies: Sequence[Policy], plan: MigrationPlan) -> None:
    if kyverno.namespace:
        _while_kyverno_stays(plan, "namespaces", kyverno.namespace)
        plan.note(
            ReportSection.OWN_NAMESPACE,
            f"The values exclude {kyverno.namespace}, so that no policy stands in the way of the uninstall. The last "
            "step ends that, since whatever is put there later would go unchecked.",
        )
    filters = _carry_filters(kyverno, policies, plan)
    spared = _carry_selectors(kyverno, plan) | {each.namespace for each in filters if each.kind.kind == "*"}
    judged = [name for name in sorted(SYSTEM_NAMESPACES) if not any(matches(each, name) for each in spared)]
    if judged and kyverno.namespace:
        plan.note(ReportSection.EXCLUSIONS, f"Kyverno judges {', '.join(judged)}, which we always leave out.")
    for key, path in (("excludeUsernames", "exclude.users"), ("excludeGroups", "exclude.groups")):
        for name in (each.strip() for each in kyverno.setting(key).split(",")):
            if name.removeprefix("!") and name != "system:nodes":
                plan.add(path, name)
    _note_other_keys(kyverno, plan)
    _carry_flags(kyverno, plan)


def _while_kyverno_stays(plan: MigrationPlan, key: str, entry: str) -> None:
    plan.add(f"exclude.{key}", entry)
    plan.while_kyverno_stays.setdefault(key, []).append(entry)


def _carry_filters(kyverno: KyvernoInstallation, policies: Sequence[Policy], plan: MigrationPlan) -> list[ObjectFilter]:
    """Leaves out those that would change nothing, since each costs every request a test."""
    targets = [target for policy in policies for rule in policy.rules for target in rule.match.targets]
    named = {target.kind for target in targets if not target.implied}
    subresources = {target.subresource for target in targets}
    filters = []
    for text in re.findall(r"\[[^\[\]]*\]", kyverno.setting("resourceFilters")):
        try:
            entry = ObjectFilter.parse(text)
        except ValueError as error:
            plan.note(ReportSection.EXCLUSIONS, f"A resource filter is not carried over: {error}.")
            continue
        filters.append(entry)
        kind = entry.kind.kind
        is_unwatched = any(kind == each for _, each in UNWATCHED_KINDS) and not named & {kind, plural_of(kind)}
        is_unsent = is_virtual("*", plural_of(kind)) or (
            entry.kind.subresource == "binding" and "binding" not in subresources
        )
        if is_unwatched or is_unsent or entry.namespace in (*SYSTEM_NAMESPACES, kyverno.namespace or None):
            continue
        if entry.is_whole_namespace:
            plan.add("exclude.namespaces", entry.namespace)
        elif "kyverno" in entry.name and kind.startswith("ClusterRole"):
            _while_kyverno_stays(plan, "resourceFilters", text)
        else:
            plan.add("exclude.resourceFilters", text)
    unfiltered = {kind for _, kind in UNWATCHED_KINDS} - {each.kind.kind for each in filters} - named
    if kyverno.namespace and unfiltered and any(map(has_wildcard, named)):
        kinds = ", ".join(sorted(unfiltered))
        plan.note(
            ReportSection.EXCLUSIONS,
            f"A wildcard kind does not cover {kinds} here. Name them in a policy to judge them.",
        )
    return filters


def _carry_selectors(kyverno: KyvernoInstallation, plan: MigrationPlan) -> set[str]:
    """Returns the namespaces that Kyverno's webhooks leave out."""
    setting = kyverno.webhook_setting()
    written = dict(map_at(setting, "namespaceSelector"))
    try:
        selector = from_label_selector(written)
    except ValueError as error:
        raise InputError(f"Kyverno's ConfigMap in {kyverno.namespace}: webhooks: {error}") from None
    terms = label_terms_of(written)
    by_name = [term for term in terms if (term.key, term.operator) == (NAME_LABEL, "NotIn")]
    spared = {name for term in by_name for name in term.values}
    if len(by_name) < len(terms):
        spared |= {each["metadata"]["name"] for each in kyverno.namespaces if not selector.matches(_labels(each))}
        keys = ", ".join(sorted({term.key for term in terms if term not in by_name}))
        plan.note(
            ReportSection.EXCLUSIONS,
            f"Kyverno chooses namespaces by the labels {keys}. No label excludes a namespace here, so the values "
            "name those that it leaves out today, and a new one has to be added.",
        )
    for name in sorted(spared - SYSTEM_NAMESPACES):
        plan.add("exclude.namespaces", name)
    expressions = [each for each in list_at(setting, "objectSelector", "matchExpressions") if each not in RETIRING]
    if expressions or map_at(setting, "objectSelector", "matchLabels"):
        text = "The objectSelector of Kyverno's webhooks is not carried over, since a requester sets those labels."
        plan.note(ReportSection.EXCLUSIONS, f"{text} Use exclude.resourceFilters or an exception.", settle_first=True)
    for condition in list_at(kyverno.json_setting("matchConditions")):
        if condition != YIELDING:
            text = f'The matchCondition "{text_at(condition, "name")}" is not carried over, so what it spares is judged'
            plan.note(ReportSection.EXCLUSIONS, f"{text}: {text_at(condition, 'expression')}", settle_first=True)
    return spared


def _labels(namespace: Json) -> Json:
    return map_at(namespace, "metadata", "labels")


def _note_other_keys(kyverno: KyvernoInstallation, plan: MigrationPlan) -> None:
    for key in _ROLE_KEYS:
        if value := kyverno.setting(key).strip():
            text = f"{key} ({value}) is not carried over. Put the subjects in exclude.users or exclude.groups."
            plan.note(ReportSection.EXCLUSIONS, text, settle_first=True)
    for key, default in _DEFAULTS.items():
        if (value := kyverno.setting(key).strip() or default) != default:
            plan.note(ReportSection.SETTINGS, f"{key} is {value}, and here it is always {default}.", settle_first=True)
    if others := map_at(kyverno.config_map, "data").keys() - {*_READ_KEYS, *_ROLE_KEYS, *_DEFAULTS}:
        plan.note(
            ReportSection.SETTINGS, f"These keys of its ConfigMap are not carried over: {', '.join(sorted(others))}."
        )


def _carry_flags(kyverno: KyvernoInstallation, plan: MigrationPlan) -> None:
    flags = kyverno.flags(KyvernoController.ADMISSION)
    if (timeout := flags.get("webhookTimeout", "10")) != "10" and timeout.isdecimal():
        plan.add("extraArgs", f"--webhook-timeout={timeout}s")
    if secrets := flags.get("imagePullSecrets"):
        text = f"Kyverno signs in to registries with the Secrets {secrets} in {kyverno.namespace}."
        plan.note(
            ReportSection.SETTINGS,
            f"{text} Copy their logins to one in ours, and name it in registries.credentialsSecret.",
            settle_first=True,
        )
    for (name, value), consequence in _FLAGS_THAT_MATTER.items():
        if flags.get(name) == value:
            plan.note(ReportSection.SETTINGS, f"Kyverno has --{name}={value}: {consequence}.", settle_first=True)
    if others := flags.keys() - _READ_FLAGS - {name for name, _ in _FLAGS_THAT_MATTER}:
        plan.note(ReportSection.SETTINGS, f"These flags are not carried over: {', '.join(sorted(others))}.")
