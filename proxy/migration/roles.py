"""What Kyverno's controllers may do in the whole cluster, and which of that its operator added."""

from collections.abc import Iterable
from typing import Final

from proxy.kube.access_review import Right
from proxy.kube.kyverno_presence import KyvernoController
from proxy.migration.kyverno_installation import HelmRelease, KyvernoInstallation
from proxy.values.json import Json, list_at, map_at, text_at
from proxy.values.kubernetes.selector import from_label_selector

READ_VERBS: Final = ("get", "list", "watch")


def rules_allow(rules: Iterable[Json], right: Right) -> bool:
    resource = "/".join(filter(None, (right.resource, right.subresource)))
    wanted = {"verbs": right.verb, "apiGroups": right.group, "resources": resource}
    return any(
        all({value, "*"} & set(list_at(rule, key)) for key, value in wanted.items())
        and right.name in (list_at(rule, "resourceNames") or [right.name])
        for rule in rules
    )


class ControllerRoles:
    """The ClusterRoles that are bound to the accounts of some of Kyverno's controllers, or aggregated into those."""

    def __init__(self, kyverno: KyvernoInstallation, *controllers: KyvernoController) -> None:
        self._kyverno = kyverno
        self._labels = {_label(controller): "true" for controller in controllers}
        accounts = {("ServiceAccount", kyverno.namespace, kyverno.account(each)) for each in controllers}
        bound = {
            text_at(binding, "roleRef", "name")
            for binding in kyverno.bindings
            for subject in list_at(binding, "subjects")
            if tuple(text_at(subject, key) for key in ("kind", "namespace", "name")) in accounts
        }
        self._bound = [role for role in kyverno.cluster_roles if _name(role) in bound]

    def allow(self, right: Right) -> bool:
        roles = [*self._bound, *(member for role in self._bound for member in self._members(role))]
        return rules_allow((rule for role in roles for rule in list_at(role, "rules")), right)

    def _has_label(self, role: Json) -> bool:
        return bool(map_at(role, "metadata", "labels").items() & self._labels.items())

    @property
    def labelled(self) -> list[Json]:
        """Those that outlive Kyverno, and that our chart can safely aggregate by the same labels."""
        release = self._kyverno.release
        if _labels_let_readers_write(self._kyverno):
            return []
        return [
            role
            for role in self._kyverno.cluster_roles
            if self._has_label(role)
            and not (_name(role).endswith(":core") or (release and HelmRelease.of(role) == release))
        ]

    @property
    def added(self) -> list[Json]:
        """The operator's other roles. They go with Kyverno or name its accounts, so their rules must be copied."""
        labelled = self.labelled
        roles = [each for role in self._bound for each in (self._members(role) if _is_kyvernos(role) else [role])]
        roles += [role for role in self._kyverno.cluster_roles if self._has_label(role) and role not in roles]
        return [
            role
            for role in roles
            if role not in labelled and _name(role) != "view" and not _name(role).endswith(":core")
        ]

    def _members(self, role: Json) -> list[Json]:
        selectors = [from_label_selector(each) for each in list_at(role, "aggregationRule", "clusterRoleSelectors")]
        return [
            other
            for other in self._kyverno.cluster_roles
            if other is not role and any(each.matches(map_at(other, "metadata", "labels")) for each in selectors)
        ]


def _labels_let_readers_write(kyverno: KyvernoInstallation) -> bool:
    """A role for a generate rule often has the admission label too. Our webhook must not get its rights."""
    labels = {_label(each) for each in (KyvernoController.ADMISSION, KyvernoController.REPORTS)}
    return any(
        not set(list_at(rule, "verbs")) <= set(READ_VERBS)
        for role in kyverno.cluster_roles
        if labels & map_at(role, "metadata", "labels").keys()
        for rule in list_at(role, "rules")
    )


def _label(controller: KyvernoController) -> str:
    return f"rbac.kyverno.io/aggregate-to-{controller}"


def _is_kyvernos(role: Json) -> bool:
    return "kyverno" in _name(role) and _name(role).endswith(tuple(KyvernoController))


def _name(role: Json) -> str:
    return text_at(role, "metadata", "name")
