"""The settings of lookups, apart from the code that needs a client."""

from dataclasses import dataclass

from proxy.settings.definition import setting
from proxy.settings.types import parse_count, parse_size
from proxy.values.go.duration import parse_seconds


@dataclass(frozen=True)
class LookupSettings:
    """Lookups in the cluster"""

    no_watch_cache: bool = setting(False, "Read the API server live for every lookup.")
    max_cache_size: int = setting(
        256 << 20, "Memory for all cached data, and the most that one list may take.", parse=parse_size, metavar="SIZE"
    )
    max_tenant_cache_size: int = setting(
        16 << 20, "The same for the policies of one namespace.", parse=parse_size, metavar="SIZE"
    )
    max_watches: int = setting(
        256, "Watches that feed the cache. Past it, lookups read live.", parse=parse_count, metavar="N"
    )
    max_tenant_watches: int = setting(16, "The same for the policies of one namespace.", parse=parse_count, metavar="N")
    watch_idle: float = setting(
        600.0, "How long a watch goes on after its last use.", parse=parse_seconds, metavar="DURATION"
    )
    max_stale: float = setting(
        300.0,
        "How long the last synced data serves while the API server cannot be reached.",
        parse=parse_seconds,
        metavar="DURATION",
    )

    @property
    def registry_cache_size(self) -> int:
        """The part of `max_cache_size` that is for what registries gave."""
        return self.max_cache_size // 4

    @property
    def service_cache_size(self) -> int:
        """The part of `max_cache_size` that is for the replies of services."""
        return self.max_cache_size // 8
