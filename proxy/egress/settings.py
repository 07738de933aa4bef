"""The settings of the egress guard."""

from dataclasses import dataclass

from proxy.policy.settings import allow_egress_setting, egress_strict_setting
from proxy.settings.definition import setting
from proxy.settings.types import parse_size


@dataclass(frozen=True)
class EgressSettings:
    """Calls to services"""

    allow_egress: tuple[str, ...] = allow_egress_setting()
    egress_strict: bool = egress_strict_setting()
    max_reply_size: int = setting(2 << 20, "largest reply of a service, decoded", parse=parse_size, metavar="SIZE")
