"""The settings that `reconcile` has for itself."""

from dataclasses import dataclass

from proxy.policy.match.kind_pattern import parse_kind
from proxy.reconcile.moment import ClusterMoment, parse_moment
from proxy.settings.definition import setting
from proxy.settings.types import parse_count, parse_period


def _parse_kind(text: str) -> str:
    if set(", ") & set(text) or parse_kind(text).subresource:
        raise ValueError(f'"{text}" is not one kind, such as ConfigMap, apps/v1/Deployment or *')
    return text


@dataclass(frozen=True)
class ReconcileSettings:
    """Writes"""

    tenant_writes: tuple[str, ...] = setting(
        (), "a kind that namespaced policies may write in their namespace; * for all", parse=_parse_kind, metavar="KIND"
    )
    dry_run: bool = setting(False, "print every write and delete that is due, make none, and exit")
    max_deletes: int = setting(
        100,
        "deletes for one policy in a delete-window, after which it pauses until this is raised",
        parse=parse_count,
        metavar="COUNT",
    )
    delete_window: float = setting(600.0, "the period of max-deletes", parse=parse_period, metavar="DURATION")
    trust_labels_until: ClusterMoment | None = setting(
        None,
        "believe Kyverno's labels and TTL labels on objects not written since this moment, which a dry run prints",
        parse=parse_moment,
        metavar="MOMENT",
    )
    max_write_rate: int = setting(
        1000, "writes a second, for all policies together", parse=parse_count, metavar="COUNT"
    )
    resync_interval: float = setting(
        3600.0, "how often synchronized objects are worked out anew, unasked", parse=parse_period, metavar="DURATION"
    )
