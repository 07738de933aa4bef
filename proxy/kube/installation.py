"""The names of what one installation keeps in the cluster. See docs/stored-formats.md."""

from typing import Final, NamedTuple, Protocol

from proxy.kube.credentials import SERVICE_ACCOUNT, in_cluster
from proxy.values.kubernetes.plurals import plural_of

DEFAULT_NAME: Final = "admission-proxy"
REGISTRATION_API: Final = "admissionregistration.k8s.io/v1"
CONFIGURATION_KINDS: Final = ("ValidatingWebhookConfiguration", "MutatingWebhookConfiguration")
LABELS: Final = {"app.kubernetes.io/name": DEFAULT_NAME}
"""The labels of our objects, as in the chart. A `managed-by` of ours would conflict with Helm's at an upgrade."""
NAMESPACE_ANNOTATION: Final = "admission-proxy/namespace"
"""Names our namespace on a webhook configuration, so that `unregister` finds the emergency switch."""


class ObjectRef(NamedTuple):
    """Where one object is stored."""

    api_version: str
    kind: str
    namespace: str
    name: str

    @property
    def collection(self) -> str:
        root = f"/apis/{self.api_version}" if "/" in self.api_version else f"/api/{self.api_version}"
        return f"{root}{f'/namespaces/{self.namespace}' if self.namespace else ''}/{plural_of(self.kind)}"

    @property
    def path(self) -> str:
        return f"{self.collection}/{self.name}"

    def __str__(self) -> str:
        return "/".join(filter(None, (self.kind, self.namespace, self.name)))


class InstallationSettings(Protocol):
    @property
    def install_name(self) -> str: ...

    @property
    def install_namespace(self) -> str: ...


class Installation(NamedTuple):
    name: str
    namespace: str

    @classmethod
    def of(cls, settings: InstallationSettings) -> "Installation":
        namespace = settings.install_namespace
        if not namespace and in_cluster():
            namespace = (SERVICE_ACCOUNT / "namespace").read_text().strip()
        return cls(settings.install_name, namespace or DEFAULT_NAME)

    @property
    def validating(self) -> ObjectRef:
        return ObjectRef(REGISTRATION_API, "ValidatingWebhookConfiguration", "", self.name)

    @property
    def mutating(self) -> ObjectRef:
        return ObjectRef(REGISTRATION_API, "MutatingWebhookConfiguration", "", self.name)

    @property
    def owner(self) -> ObjectRef:
        """Owns the webhook configurations, so that they are collected once the installation is removed."""
        return ObjectRef("rbac.authorization.k8s.io/v1", "ClusterRole", "", self.name)

    @property
    def secret(self) -> ObjectRef:
        return ObjectRef("v1", "Secret", self.namespace, f"{self.name}-tls")

    @property
    def switch(self) -> ObjectRef:
        return ObjectRef("v1", "ConfigMap", self.namespace, f"{self.name}-switch")

    @property
    def lease(self) -> ObjectRef:
        return ObjectRef("coordination.k8s.io/v1", "Lease", self.namespace, self.name)
