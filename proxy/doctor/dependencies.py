"""The Services, Namespaces and Pods that webhooks depend on, from files or from a cluster."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Final, NamedTuple

from proxy.doctor.webhook_config import ServiceName
from proxy.kube.client import KubeClient
from proxy.kube.errors import ApiError
from proxy.kube.paths import DNS_LABEL, encode_path
from proxy.model.lookup import ApiPath
from proxy.values.json import Json, dig, list_at, map_at, text_at

_WORKLOADS: Final = ("Deployment", "ReplicaSet", "StatefulSet", "DaemonSet")


class Backend(NamedTuple):
    """What stands behind the name of a Service."""

    service: Json = None
    unknown: str = ""
    """Why it could not be looked at. Without this, no `service` means that there is none."""
    ready: bool | None = None
    running: bool = False
    """Whether it is in a cluster, and not only in a file."""


class Dependencies:
    """What the documents hold comes first, as it would once they are applied."""

    def __init__(self, documents: Iterable[Json], client: KubeClient | None) -> None:
        self._client = client
        self._services: dict[tuple[str, str], Json] = {}
        self._namespaces: dict[str, Mapping[str, Json] | None] = {}
        self._pods: dict[tuple[str, str, str], list[Json]] = defaultdict(list)
        """By namespace and each label."""
        for document in documents:
            self._add(document)

    def _add(self, document: Json) -> None:
        kind, core = text_at(document, "kind"), text_at(document, "apiVersion") == "v1"
        namespace, name = text_at(document, "metadata", "namespace"), text_at(document, "metadata", "name")
        if core and kind == "Service":
            self._services[namespace, name] = document
        elif core and kind == "Namespace":
            self._namespaces[name] = map_at(document, "metadata", "labels")
        elif kind == "Pod" or kind in _WORKLOADS:
            pod = document if kind == "Pod" else dig(document, "spec", "template")
            for key, value in map_at(pod, "metadata", "labels").items():
                self._pods[namespace, key, str(value)].append(pod)

    async def backend(self, name: ServiceName) -> Backend:
        # Helm and kubectl give an object without a namespace that of the install.
        if declared := self._services.get(name) or self._services.get(("", name.name)):
            return Backend(declared)
        if self._client is None:
            return Backend(unknown="" if self._services else "the files hold no Service, and no cluster was given")
        try:
            service = await self._read(ApiPath("", "v1", "services", namespace=name.namespace, name=name.name))
            if service is None or text_at(service, "spec", "type") == "ExternalName":
                return Backend(service, running=True)
            path = ApiPath("discovery.k8s.io", "v1", "endpointslices", namespace=name.namespace)
            slices = await self._read(path, labelSelector=f"kubernetes.io/service-name={name.name}")
        except PermissionError as error:
            return Backend(unknown=str(error))
        endpoints = (endpoint for each in list_at(slices, "items") for endpoint in list_at(each, "endpoints"))
        ready = any(dig(endpoint, "conditions", "ready") is not False for endpoint in endpoints)
        return Backend(service, ready=ready, running=True)

    async def namespace_labels(self, name: str) -> Mapping[str, Json] | None:
        if name not in self._namespaces:
            namespace = await self._read_if_allowed(ApiPath("", "v1", "namespaces", name=name))
            self._namespaces[name] = None if namespace is None else map_at(namespace, "metadata", "labels")
        return self._namespaces[name]

    async def pod(self, namespace: str, selector: Mapping[str, Json]) -> Json:
        """One Pod, or a template of one, that has these labels. None if none is known."""
        if not selector:
            return None
        for place in (namespace, ""):
            for pod in min((self._pods.get((place, k, str(v)), []) for k, v in selector.items()), key=len):
                if selector.items() <= map_at(pod, "metadata", "labels").items():
                    return pod
        labels = ",".join(f"{key}={value}" for key, value in selector.items())
        pods = await self._read_if_allowed(
            ApiPath("", "v1", "pods", namespace=namespace), labelSelector=labels, limit="1"
        )
        return next(iter(list_at(pods, "items")), None)

    async def _read_if_allowed(self, path: ApiPath, **query: str) -> Json:
        try:
            return await self._read(path, **query)
        except PermissionError:
            return None

    async def _read(self, path: ApiPath, **query: str) -> Json:
        """None if there is no such thing. The API server does not check the names in a webhook, so any may come."""
        if self._client is None or not all(DNS_LABEL.fullmatch(part) for part in (path.namespace, path.name) if part):
            return None
        try:
            return await self._client.request("GET", encode_path(path), query=query)
        except ApiError as error:
            if error.status == 403:
                raise PermissionError(f"we may not read {path.resource}") from None
            if error.status in (400, 404):
                return None
            raise
