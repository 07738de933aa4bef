"""How large the memory budget of `serve` is."""

from pathlib import Path, PurePosixPath
from typing import Final

from proxy.lookups.settings import LookupSettings
from proxy.model.memory_budget import INTERPRETER
from proxy.server.settings import ServerLimits

CHART_LIMIT: Final = 768 << 20
_SMALLEST_BUDGET: Final = 16 << 20
_NO_LIMIT: Final = 1 << 60
"""cgroup v1 writes no limit as a number near 2**63."""


def budget_within(limit: int) -> int:
    """A quarter stays outside the budget, for what one rule or one parse holds for a moment, and for fragmentation."""
    return max(_SMALLEST_BUDGET, limit * 3 // 4 - INTERPRETER)


def memory_limit(limits: ServerLimits, lookups: LookupSettings, root: Path = Path("/")) -> int:
    return limits.max_memory or container_limit(root) or CHART_LIMIT + 2 * _raised_by(limits, lookups)


def container_limit(root: Path = Path("/")) -> int | None:
    """The lowest memory limit of our cgroup and those above it."""
    try:
        memberships = (root / "proc/self/cgroup").read_text().splitlines()
    except OSError:
        return None
    found = []
    for membership in memberships:
        _, controllers, path = membership.split(":", 2)
        if controllers and "memory" not in controllers.split(","):
            continue
        mount, name = ("memory", "memory.limit_in_bytes") if controllers else ("", "memory.max")
        # A container may see the host's path for its cgroup while that cgroup is mounted as the root.
        group = PurePosixPath(path.lstrip("/"))
        found += [_read_limit(root / "sys/fs/cgroup" / mount / folder / name) for folder in (group, *group.parents)]
    lowest = min(found, default=_NO_LIMIT)
    return lowest if lowest < _NO_LIMIT else None


def _read_limit(file: Path) -> int:
    try:
        return int(file.read_text())
    except (OSError, ValueError):
        return _NO_LIMIT


def _raised_by(limits: ServerLimits, lookups: LookupSettings) -> int:
    """The bytes that settings above their defaults ask for."""
    usual, usual_lookups = ServerLimits(), LookupSettings()
    raised = (
        (limits.max_review_size - usual.max_review_size) * 6,
        (limits.max_values - usual.max_values) * 100,
        (limits.max_connections - usual.max_connections) * (400 << 10),
        limits.max_buffered - usual.max_buffered,
        lookups.max_cache_size - usual_lookups.max_cache_size,
    )
    return sum(max(size, 0) for size in raised)
