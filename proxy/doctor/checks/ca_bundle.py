"""Whether a webhook's caBundle can be used, and for how long."""

from collections.abc import Iterator
from datetime import datetime, timedelta
from typing import Final

from proxy.doctor.findings import AuditFinding, Reason, Severity, outage
from proxy.doctor.webhook_config import AuditedWebhook
from proxy.kube.ca_bundle import read_bundle

EXPIRING_WITHIN: Final = timedelta(days=30)


def check_bundle(hook: AuditedWebhook, now: datetime) -> Iterator[AuditFinding]:
    """The last CA to expire counts, since a bundle holds an old one beside the new during a rotation."""
    if not hook.ca_bundle:
        return
    ends = max((each.not_valid_after_utc for each in read_bundle(hook.ca_bundle)), default=None)
    if ends is None:
        yield outage(hook, Reason.CA_INVALID, "the caBundle holds no readable PEM certificate")
    elif ends < now:
        message = f"{hook.name}: the caBundle expired at {ends:%Y-%m-%dT%H:%M:%SZ}"
        yield AuditFinding(Severity.DEGRADED, Reason.CA_EXPIRED, message, hook)
    elif ends < now + EXPIRING_WITHIN:
        message = f"{hook.name}: the caBundle expires at {ends:%Y-%m-%dT%H:%M:%SZ}"
        yield AuditFinding(Severity.WARNING, Reason.CA_EXPIRING, message, hook)
