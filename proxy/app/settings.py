"""Every setting of `serve`."""

from dataclasses import dataclass
from pathlib import Path

from proxy.control.settings import ClusterSettings, parse_name
from proxy.egress.settings import EgressSettings
from proxy.lookups.registry.settings import RegistrySettings
from proxy.lookups.settings import LookupSettings
from proxy.policy.settings import max_alias_growth_setting, rule_timeout_setting
from proxy.review.exclusions import ExclusionSettings
from proxy.server.settings import ListenSettings, ServerLimits
from proxy.settings.definition import setting
from proxy.sidecar.settings import EgressListenerSettings, UpstreamSettings


@dataclass(frozen=True)
class PolicySettings:
    """Policies"""

    policies: tuple[Path, ...] = setting(
        (),
        "a file or folder, reloaded when it changes; with none, and no cluster or sidecar use, the bundled set",
        parse=Path,
        metavar="PATH",
    )
    kubeconfig: Path | None = setting(
        None, "the cluster for lookups and policies; in a Pod, its ServiceAccount", parse=Path, metavar="FILE"
    )
    namespace: str = setting(
        "", "serve this namespace alone, and confine every policy to it", parse=parse_name, metavar="NS"
    )
    shadow: bool = setting(False, "decide, log and count, but never deny, patch or warn")
    rule_timeout: float = rule_timeout_setting()
    max_alias_growth: int = max_alias_growth_setting()


GROUPS = (
    PolicySettings,
    ListenSettings,
    ServerLimits,
    ClusterSettings,
    ExclusionSettings,
    LookupSettings,
    EgressSettings,
    RegistrySettings,
    UpstreamSettings,
    EgressListenerSettings,
)
