"""A Kyverno installation, as its objects in the cluster describe it."""

import re
from dataclasses import dataclass
from typing import Final, NamedTuple

import orjson

from proxy.documents.files import InputError
from proxy.kube.installation import CONFIGURATION_KINDS, REGISTRATION_API, ObjectRef
from proxy.kube.kyverno_presence import (
    BINDINGS,
    COMPONENT_LABEL,
    USUAL_NAMESPACE,
    KyvernoController,
    controllers_of,
    is_kyvernos_configuration,
    is_running,
    kyverno_namespaces,
)
from proxy.kube.paths import DNS_LABEL, ONLY_METADATA
from proxy.offline.blocking_cluster import BlockingCluster
from proxy.values.json import Json, list_at, map_at, text_at

_NEWEST: Final = (1, 19)
_RELEASE_NAME: Final = re.compile(r"[a-z0-9][-.a-z0-9]*")


class HelmRelease(NamedTuple):
    name: str
    namespace: str

    @classmethod
    def of(cls, item: Json) -> "HelmRelease | None":
        annotations = map_at(item, "metadata", "annotations")
        name, namespace = (text_at(annotations, f"meta.helm.sh/release-{part}") for part in cls._fields)
        # Both become words of printed commands, where a leading hyphen would make a flag.
        return cls(name, namespace) if _RELEASE_NAME.fullmatch(name) and DNS_LABEL.fullmatch(namespace) else None


@dataclass(frozen=True)
class KyvernoInstallation:
    namespace: str
    """Empty if neither a Deployment nor the ConfigMap of Kyverno's is left."""
    deployments: dict[KyvernoController, Json]
    configurations: list[Json]
    config_map: Json
    """None if it has none, so that its defaults hold."""
    cluster_roles: list[Json]
    bindings: list[Json]
    namespaces: list[Json]

    def runs(self, controller: KyvernoController) -> bool:
        return controller in self.deployments and is_running(self.deployments[controller], controller)

    @property
    def release(self) -> HelmRelease | None:
        return next(filter(None, map(HelmRelease.of, self.deployments.values())), None)

    @property
    def version(self) -> tuple[int, int]:
        """By the tag of its image. One that tells nothing is taken for the newest."""
        images = (text_at(_container(each), "image") for each in self.deployments.values())
        found = next(filter(None, (re.search(r":v?(\d+)\.(\d+)\.\d", image) for image in images)), None)
        return (int(found[1]), int(found[2])) if found else _NEWEST

    def flags(self, controller: KyvernoController) -> dict[str, str]:
        """Go takes `-name`, `--name=value` and `--name value`."""
        words = list_at(_container(self.deployments.get(controller)), "args")
        flags = {}
        for word, following in zip(words, [*words[1:], "-"], strict=False):
            if word.startswith("-"):
                name, equals, value = word.lstrip("-").partition("=")
                flags[name] = value if equals else "true" if following.startswith("-") else following
        return flags

    @property
    def replicas(self) -> dict[str, int]:
        """By the name of each Deployment."""
        return {each["metadata"]["name"]: each["spec"]["replicas"] for each in self.deployments.values()}

    def account(self, controller: KyvernoController) -> str:
        named = text_at(self.deployments.get(controller), "spec", "template", "spec", "serviceAccountName")
        return named or f"kyverno-{controller}"

    def setting(self, key: str) -> str:
        return text_at(self.config_map, "data", key)

    def json_setting(self, key: str) -> Json:
        try:
            return orjson.loads(self.setting(key).strip() or "null")
        except orjson.JSONDecodeError as error:
            raise InputError(f"Kyverno's ConfigMap in {self.namespace}: {key} is not JSON: {error}") from None

    def webhook_setting(self) -> Json:
        """The selectors that it puts on its webhooks. Before 1.13 they stood in a list, of which the first counted."""
        setting = self.json_setting("webhooks")
        return map_at(next(iter(setting), None) if type(setting) is list else setting)


def _container(deployment: Json) -> Json:
    containers = list_at(deployment, "spec", "template", "spec", "containers")
    own = (each for each in containers if text_at(each, "name") in ("kyverno", "controller"))
    return next(own, containers[0] if containers else None)


def read_installation(cluster: BlockingCluster) -> KyvernoInstallation:
    """It only lists, and reads no Secret. Raises InputError."""
    configurations = [
        each | {"kind": kind}
        for kind in CONFIGURATION_KINDS
        for each in cluster.items(ObjectRef(REGISTRATION_API, kind, "", "").collection)
        if is_kyvernos_configuration(each)
    ]
    bindings = cluster.items(BINDINGS)
    # Other bindings have Kyverno's name too, such as one that lets a team read its reports.
    own = [each for each in bindings if text_at(each, "metadata", "labels", COMPONENT_LABEL) in set(KyvernoController)]
    candidates = sorted(kyverno_namespaces(configurations, own)) or [USUAL_NAMESPACE]
    found = {namespace: each for namespace in candidates if (each := _deployments_in(cluster, namespace))}
    if len(found) > 1:
        raise InputError(f"Kyverno is installed in more than one namespace: {', '.join(found)}")
    # Its ConfigMap may outlive its Deployments, and still says what was excluded.
    namespace, deployments = next(iter(found.items()), (candidates[0], {}))
    variables = (variable for each in deployments.values() for variable in list_at(_container(each), "env"))
    name = next((text_at(each, "value") for each in variables if text_at(each, "name") == "INIT_CONFIG"), "kyverno")
    config_maps = cluster.items(ObjectRef("v1", "ConfigMap", namespace, "").collection)
    config_map = next((each for each in config_maps if text_at(each, "metadata", "name") == name), None)
    return KyvernoInstallation(
        namespace if deployments or config_map else "",
        deployments,
        configurations,
        config_map,
        cluster.items("/apis/rbac.authorization.k8s.io/v1/clusterroles"),
        bindings,
        cluster.items("/api/v1/namespaces", accept=ONLY_METADATA),
    )


def _deployments_in(cluster: BlockingCluster, namespace: str) -> dict[KyvernoController, Json]:
    listed = cluster.items(ObjectRef("apps/v1", "Deployment", namespace, "").collection)
    return {controller: each for each in listed for controller in sorted(controllers_of(each))}
