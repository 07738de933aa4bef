"""What an audit finds."""

from enum import StrEnum
from typing import NamedTuple

from proxy.doctor.webhook_config import AuditedWebhook


class Severity(StrEnum):
    DEGRADED = "Degraded"
    WARNING = "Warning"
    NOTE = "Note"
    """A check that could not be made. It is no fault."""


class Reason(StrEnum):
    VIRTUAL_RESOURCE = "AdmissionWebhookMatchesVirtualResource"
    SERVICE_NOT_FOUND = "WebhookServiceNotFound"
    SERVICE_NOT_READY = "WebhookServiceNotReady"
    CONNECTION_ERROR = "WebhookServiceConnectionError"
    CA_INVALID = "WebhookCABundleInvalid"
    CA_EXPIRED = "WebhookCABundleExpired"
    CA_EXPIRING = "WebhookCABundleExpiring"
    OWN_PODS = "WebhookMatchesOwnPods"
    KUBE_SYSTEM = "WebhookMatchesKubeSystem"
    NOT_CHECKED = "WebhookServiceNotChecked"
    NOT_PROBED = "WebhookNotProbed"


class AuditFinding(NamedTuple):
    severity: Severity
    reason: Reason
    message: str
    hook: AuditedWebhook


def outage(hook: AuditedWebhook, reason: Reason, text: str) -> AuditFinding:
    """That the webhook cannot be called, which blocks requests only if it fails closed."""
    return AuditFinding(
        Severity.DEGRADED if hook.fails_closed else Severity.WARNING, reason, f"{hook.name}: {text}", hook
    )


def note(hook: AuditedWebhook, reason: Reason, text: str) -> AuditFinding:
    return AuditFinding(Severity.NOTE, reason, f"{hook.name}: {text}", hook)
