"""Whether Kyverno's controllers really run in the cluster.

Only a Deployment shows that, since webhook configurations outlive an uninstall. Anyone can give a Deployment Kyverno's
name, so one counts only in a namespace that a cluster-scoped object of Kyverno's points to. Whoever may create
namespaces can take that name once Kyverno has left, so the admission controller's must not be newer than its webhooks.
"""

import asyncio
from collections.abc import Callable, Iterable
from datetime import datetime
from enum import StrEnum
from typing import Final, NamedTuple

from proxy.kube.client import KubeClient
from proxy.kube.errors import ApiError
from proxy.kube.informer import Informer, Key
from proxy.kube.installation import CONFIGURATION_KINDS, REGISTRATION_API, ObjectRef
from proxy.kube.paths import DNS_LABEL, name_selector
from proxy.values.json import Json, dig, list_at, map_at, text_at


class KyvernoController(StrEnum):
    """Each value is the `app.kubernetes.io/component` label of its Deployment."""

    ADMISSION = "admission-controller"
    BACKGROUND = "background-controller"
    CLEANUP = "cleanup-controller"
    REPORTS = "reports-controller"


COMPONENT_LABEL: Final = "app.kubernetes.io/component"
BINDINGS: Final = "/apis/rbac.authorization.k8s.io/v1/clusterrolebindings"
OF_A_CONTROLLER: Final = {"labelSelector": f"{COMPONENT_LABEL} in ({','.join(KyvernoController)})"}

USUAL_NAMESPACE: Final = "kyverno"

_ONE_INSTALLATION: Final = 300.0
"""Seconds within which the objects of one installation are made, in whichever order and by whichever clock."""


def is_kyvernos_configuration(configuration: Json) -> bool:
    name = text_at(configuration, "metadata", "name")
    return name.startswith("kyverno-") and name.endswith("-webhook-cfg")


def kyverno_namespaces(configurations: Iterable[Json], bindings: Iterable[Json]) -> set[str]:
    """Where Kyverno's webhook configurations, and the ClusterRoleBindings of its controllers, say that it lives."""
    hooks = [hook for configuration in configurations for hook in list_at(configuration, "webhooks") or [None]]
    found = {text_at(hook, "clientConfig", "service", "namespace") for hook in hooks}
    # One that has no webhook, or calls a URL, names no namespace.
    if found == {""}:
        found = {USUAL_NAMESPACE}
    for binding in filter(_mentions_kyverno, bindings):
        found.update(text_at(subject, "namespace") for subject in list_at(binding, "subjects"))
    return set(filter(DNS_LABEL.fullmatch, found))


def _came_later(namespace: Json, configurations: Iterable[Json]) -> bool:
    """A Kyverno that is installed again writes its new CA into the configurations that it finds."""
    return _times_of(namespace)[0] > max(max(_times_of(each)) for each in configurations) + _ONE_INSTALLATION


def _times_of(item: Json) -> list[float]:
    """When it was created, and then when each of its writers last changed it."""
    written = (text_at(each, "time") for each in list_at(item, "metadata", "managedFields"))
    texts = (text_at(item, "metadata", "creationTimestamp"), *written)
    return [datetime.fromisoformat(text).timestamp() if text else 0 for text in texts]


def controllers_of(deployment: Json) -> set[KyvernoController]:
    """Those that a Deployment in Kyverno's namespace runs. Before release 1.10, one ran them all."""
    name, component = text_at(deployment, "metadata", "name"), dig(deployment, "metadata", "labels", COMPONENT_LABEL)
    if not _mentions_kyverno(deployment):
        return set()
    named = {each for each in KyvernoController if each == component or name.endswith(each)}
    return named or (set(KyvernoController) if "kyverno" in (name, component) else set())


def _mentions_kyverno(item: Json) -> bool:
    names = (text_at(item, "metadata", "name"), *map_at(item, "metadata", "labels").values())
    return any("kyverno" in name for name in names)


def is_running(deployment: Json, controller: KyvernoController) -> bool:
    """The admission controller acts only when it is called, so it must be ready. The others write until they end."""
    if controller is KyvernoController.ADMISSION:
        return bool(dig(deployment, "status", "readyReplicas") or dig(deployment, "status", "availableReplicas"))
    counts = (("spec", "replicas"), ("status", "replicas"), ("status", "terminatingReplicas"))
    return any(dig(deployment, *path) for path in counts)


class _KyvernoConfigurations(Informer):
    def _keep(self, key: Key, item: Json) -> Json:
        return super()._keep(key, item) if is_kyvernos_configuration(item) else None


class _Home(NamedTuple):
    """The watches of one namespace in which Kyverno may live."""

    namespace: Informer
    deployments: Informer


class KyvernoPresence:
    """Follows the `controllers` that it is given, and calls `on_change` when an answer may have changed.

    It lists and watches webhook configurations, Namespaces and Deployments. For any but the admission controller, it
    also lists and watches ClusterRoleBindings.
    """

    def __init__(
        self, client: KubeClient, controllers: Iterable[KyvernoController], on_change: Callable[[], None]
    ) -> None:
        self._client = client
        self._on_change = on_change
        self._configurations = [
            _KyvernoConfigurations(client, ObjectRef(REGISTRATION_API, kind, "", "").collection, on_change=self._follow)
            for kind in CONFIGURATION_KINDS
        ]
        self._bindings = []
        if set(controllers) != {KyvernoController.ADMISSION}:
            self._bindings.append(Informer(client, BINDINGS, query=OF_A_CONTROLLER, on_change=self._follow))
        self._homes: dict[str, _Home] = {}
        self._tasks: dict[str, list[asyncio.Task[None]]] = {}

    async def run(self) -> None:
        """Runs until it is cancelled."""
        try:
            async with asyncio.TaskGroup() as self._group:
                for informer in (*self._configurations, *self._bindings):
                    self._group.create_task(informer.run())
        finally:
            self._homes.clear()

    @property
    def known(self) -> bool:
        """Whether everything has been read. While the API server is away, the last answers stand."""
        return all(each.version or each.missing for each in self._informers())

    @property
    def forbidden(self) -> bool:
        return any(isinstance(each.error, ApiError) and each.error.status == 403 for each in self._informers())

    @property
    def problem(self) -> str:
        """Why something could not be read, such as a missing right."""
        return next((f"{each.path}: {each.error}" for each in self._informers() if each.error), "")

    @property
    def configurations(self) -> list[Json]:
        """Kyverno's webhook configurations, whether it runs or has left them behind."""
        return [item for informer in self._configurations for item in informer.items.values() if item]

    def runs(self, controller: KyvernoController) -> bool:
        """False too while it is not `known`, which whoever writes must therefore ask first."""
        homes = list(self._homes.values())
        if controller is KyvernoController.ADMISSION:
            if not (configurations := self.configurations):
                return False
            homes = [
                home
                for home in homes
                if not any(_came_later(each, configurations) for each in home.namespace.items.values())
            ]
        deployments = (item for home in homes for item in home.deployments.items.values())
        return any(controller in controllers_of(each) and is_running(each, controller) for each in deployments)

    def _informers(self) -> list[Informer]:
        return [*self._configurations, *self._bindings, *(each for home in self._homes.values() for each in home)]

    def _follow(self) -> None:
        bindings = (item for informer in self._bindings for item in informer.items.values())
        wanted = kyverno_namespaces(self.configurations, bindings)
        for namespace in self._homes.keys() - wanted:
            del self._homes[namespace]
            for task in self._tasks.pop(namespace):
                task.cancel()
        for namespace in wanted - self._homes.keys():
            path = ObjectRef("apps/v1", "Deployment", namespace, "").collection
            query = {"fieldSelector": name_selector(namespace)}
            home = self._homes[namespace] = _Home(
                Informer(self._client, "/api/v1/namespaces", query=query, on_change=self._on_change),
                Informer(self._client, path, on_change=self._on_change),
            )
            self._tasks[namespace] = [self._group.create_task(informer.run()) for informer in home]
        self._on_change()
