"""Webhooks, read from their configurations with the API server's defaults."""

from base64 import b64decode
from collections.abc import Mapping
from typing import Final, NamedTuple

from proxy.documents.fields import Field
from proxy.kube.installation import CONFIGURATION_KINDS, REGISTRATION_API, ObjectRef
from proxy.values.json import Json, text_at
from proxy.values.kubernetes.selector import Selector, from_label_selector

CONFIGURATION_PATHS: Final = tuple(ObjectRef(REGISTRATION_API, kind, "", "").collection for kind in CONFIGURATION_KINDS)


class ServiceName(NamedTuple):
    namespace: str
    name: str

    def __str__(self) -> str:
        return f"{self.name}.{self.namespace}"


class MatchedResource(NamedTuple):
    group: str
    version: str
    plural: str

    def __str__(self) -> str:
        return f"{self.plural}{'.' if self.group else ''}{self.group}/{self.version}"


class HookRule(NamedTuple):
    groups: frozenset[str]
    versions: frozenset[str]
    resources: frozenset[str]
    operations: frozenset[str]
    scope: str

    def names(self, resource: MatchedResource, operation: str) -> bool:
        """Whatever its scope. To the API server `pods/*` is every subresource, and Pods too."""
        return not (
            self.resources.isdisjoint(("*", "*/*", resource.plural, f"{resource.plural}/*"))
            or self.groups.isdisjoint(("*", resource.group))
            or self.versions.isdisjoint(("*", resource.version))
            or self.operations.isdisjoint(("*", operation))
        )


class LabelTest(NamedTuple):
    """One requirement of a selector."""

    selector: Selector
    key: str

    def on(self, labels: Mapping[str, Json], *, complete: bool = True) -> bool | None:
        """None if it asks for a label that is not known."""
        return self.selector.matches(labels) if complete or self.key in labels else None


class Configuration(NamedTuple):
    kind: str
    name: str
    uid: str

    def __str__(self) -> str:
        return f"{self.kind}/{self.name}"


class AuditedWebhook(NamedTuple):
    configuration: Configuration
    name: str
    fails_closed: bool
    rules: tuple[HookRule, ...]
    namespaces: tuple[LabelTest, ...]
    objects: tuple[LabelTest, ...]
    conditions: tuple[str, ...]
    service: ServiceName | None
    port: int
    url: str
    ca_bundle: bytes

    @property
    def title(self) -> str:
        return f"{self.configuration.kind.removesuffix('WebhookConfiguration')} webhook {self.name}"


def read_hooks(document: Field) -> list[AuditedWebhook]:
    """Raises FieldError. Fields that no check uses are passed over, since a newer Kubernetes may add some."""
    name = document["metadata"]["name"].required().text()
    configuration = Configuration(document["kind"].text(), name, text_at(document.value, "metadata", "uid"))
    return [_read_hook(configuration, each) for each in document["webhooks"]]


def _read_hook(configuration: Configuration, hook: Field) -> AuditedWebhook:
    client = hook["clientConfig"]
    service, url = client["service"], client["url"].text()
    if bool(service) == bool(url):
        raise client.error("exactly one of service and url is required")
    port = service["port"].integer(443)
    if not 0 < port < 65536:
        raise service["port"].error(f"{port} is not a port")
    try:
        bundle = b64decode("".join(client["caBundle"].text().splitlines()), validate=True)
    except ValueError:
        raise client["caBundle"].error("this is not base64") from None
    return AuditedWebhook(
        configuration,
        hook["name"].required().text(),
        fails_closed=hook["failurePolicy"].choice("Fail", "Ignore", default="Fail") == "Fail",
        rules=tuple(map(_read_rule, hook["rules"])),
        namespaces=_read_selector(hook["namespaceSelector"]),
        objects=_read_selector(hook["objectSelector"]),
        conditions=tuple(each["expression"].required().text() for each in hook["matchConditions"]),
        service=ServiceName(*(service[key].required().text() for key in ("namespace", "name"))) if service else None,
        port=port,
        url=url,
        ca_bundle=bundle,
    )


def _read_rule(rule: Field) -> HookRule:
    keys = ("apiGroups", "apiVersions", "resources", "operations")
    groups, versions, resources, operations = (frozenset(rule[key].required().texts()) for key in keys)
    return HookRule(
        groups, versions, resources, operations, rule["scope"].choice("*", "Cluster", "Namespaced", default="*")
    )


def _read_selector(field: Field) -> tuple[LabelTest, ...]:
    field.only("matchLabels", "matchExpressions")
    parts: list[tuple[str, Json]] = [
        *((key, {"matchLabels": {key: value}}) for key, value in field["matchLabels"].mapping().items()),
        *((each["key"].text(), {"matchExpressions": [each.value]}) for each in field["matchExpressions"]),
    ]
    try:
        return tuple(LabelTest(from_label_selector(part), key) for key, part in parts)
    except ValueError as error:
        raise field.error(str(error)) from None
