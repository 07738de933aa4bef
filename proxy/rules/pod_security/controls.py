"""Which checks make up each level and version of the standard."""

from collections.abc import Callable, Iterator
from typing import Final, NamedTuple

from proxy.rules.pod_security import baseline, restricted
from proxy.rules.pod_security.pod import Pod, Violation

LEVELS: Final = ("privileged", "baseline", "restricted")
LATEST: Final = 34
"""The newest minor version that we know. As in the API server, a later one means this one."""


class Check(NamedTuple):
    control: str
    """Its name in the standard, which `exclude` uses."""
    reason: str
    """Its name in the API server's messages."""
    level: str
    since: int
    find: Callable[[Pod, int], Iterator[Violation]]


CHECKS: Final = (
    Check(
        "Privilege Escalation", "allowPrivilegeEscalation != false", "restricted", 8, restricted.privilege_escalation
    ),
    Check("AppArmor", "forbidden AppArmor profile", "baseline", 0, baseline.app_armor),
    Check("Capabilities", "non-default capabilities", "baseline", 0, baseline.capabilities),
    Check("Capabilities", "unrestricted capabilities", "restricted", 22, restricted.capabilities),
    Check("Host Namespaces", "host namespaces", "baseline", 0, baseline.host_namespaces),
    Check("HostPath Volumes", "hostPath volumes", "baseline", 0, baseline.host_path_volumes),
    Check("Host Ports", "hostPort", "baseline", 0, baseline.host_ports),
    Check("Host Probes / Lifecycle Hooks", "probe or lifecycle host", "baseline", 34, baseline.host_probes),
    Check("Privileged Containers", "privileged", "baseline", 0, baseline.privileged),
    Check("/proc Mount Type", "procMount", "baseline", 0, baseline.proc_mount),
    Check("Volume Types", "restricted volume types", "restricted", 0, restricted.volume_types),
    Check("Running as Non-root", "runAsNonRoot != true", "restricted", 0, restricted.run_as_non_root),
    Check("Running as Non-root user", "runAsUser=0", "restricted", 23, restricted.run_as_user),
    Check("SELinux", "seLinuxOptions", "baseline", 0, baseline.se_linux),
    Check("Seccomp", "seccompProfile", "baseline", 0, baseline.seccomp),
    Check("Seccomp", "seccompProfile", "restricted", 19, restricted.seccomp),
    Check("Sysctls", "forbidden sysctls", "baseline", 0, baseline.sysctls),
    Check("HostProcess", "hostProcess", "baseline", 0, baseline.host_process),
)

Finding = tuple[Check, Violation]


class Standard:
    def __init__(self, level: str, minor: int) -> None:
        self._minor = minor
        levels = LEVELS[: LEVELS.index(level) + 1]
        self._checks = [check for check in CHECKS if check.level in levels and check.since <= minor]

    def findings(self, pod: Pod) -> list[Finding]:
        found = []
        for check in self._checks:
            for violation in check.find(pod, self._minor):
                found.append((check, violation))
                pod.scope.spend(2)
            pod.scope.spend(len(pod.holders))
        return found
