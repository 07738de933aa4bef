"""Which checks make up each level and version of the standard."""

from collections.abc import Callable, Iterator
from typing import Final, NamedTuple

from proxy.rules.pod_security import baseline, restricted
from proxy.rules.pod_security.pod import Pod, PodViolation

LEVELS: Final = ("privileged", "baseline", "restricted")
LATEST: Final = 34
"""The newest minor version that we know. As in the API server, a later one means this one."""
_FEW_HOLDERS: Final = 8
"""All checks of so small a Pod take less than the time between two looks at the clock."""


class ControlCheck(NamedTuple):
    control: str
    """Its name in the standard, which `exclude` uses."""
    reason: str
    """Its name in the API server's messages."""
    level: str
    since: int
    find: Callable[[Pod, int], Iterator[PodViolation]]
    concerns: str = ""
    """The field of a securityContext without which it finds nothing, if there is one."""


CHECKS: Final = (
    ControlCheck(
        "Privilege Escalation", "allowPrivilegeEscalation != false", "restricted", 8, restricted.privilege_escalation
    ),
    ControlCheck("AppArmor", "forbidden AppArmor profile", "baseline", 0, baseline.app_armor),
    ControlCheck("Capabilities", "non-default capabilities", "baseline", 0, baseline.capabilities),
    ControlCheck("Capabilities", "unrestricted capabilities", "restricted", 22, restricted.capabilities),
    ControlCheck("Host Namespaces", "host namespaces", "baseline", 0, baseline.host_namespaces),
    ControlCheck("HostPath Volumes", "hostPath volumes", "baseline", 0, baseline.host_path_volumes),
    ControlCheck("Host Ports", "hostPort", "baseline", 0, baseline.host_ports),
    ControlCheck("Host Probes / Lifecycle Hooks", "probe or lifecycle host", "baseline", 34, baseline.host_probes),
    ControlCheck("Privileged Containers", "privileged", "baseline", 0, baseline.privileged, "privileged"),
    ControlCheck("/proc Mount Type", "procMount", "baseline", 0, baseline.proc_mount, "procMount"),
    ControlCheck("Volume Types", "restricted volume types", "restricted", 0, restricted.volume_types),
    ControlCheck("Running as Non-root", "runAsNonRoot != true", "restricted", 0, restricted.run_as_non_root),
    ControlCheck("Running as Non-root user", "runAsUser=0", "restricted", 23, restricted.run_as_user, "runAsUser"),
    ControlCheck("SELinux", "seLinuxOptions", "baseline", 0, baseline.se_linux, "seLinuxOptions"),
    ControlCheck("Seccomp", "seccompProfile", "baseline", 0, baseline.seccomp),
    ControlCheck("Seccomp", "seccompProfile", "restricted", 19, restricted.seccomp),
    ControlCheck("Sysctls", "forbidden sysctls", "baseline", 0, baseline.sysctls, "sysctls"),
    ControlCheck("HostProcess", "hostProcess", "baseline", 0, baseline.host_process, "windowsOptions"),
)

Finding = tuple[ControlCheck, PodViolation]


class Standard:
    def __init__(self, level: str, minor: int) -> None:
        self._minor = minor
        levels = LEVELS[: LEVELS.index(level) + 1]
        checks = (check for check in CHECKS if check.level in levels and check.since <= minor)
        self._checks = [(check, check.find, check.concerns) for check in checks]

    def findings(self, pod: Pod) -> list[Finding]:
        found, minor, scope, size = [], self._minor, pod.scope, len(pod.holders)
        given = {""}.union(*[holder.context for holder in pod.holders])
        is_large = size > _FEW_HOLDERS
        scope.spend(2 * size)
        for check, find, concerns in self._checks:
            if concerns in given:
                for violation in find(pod, minor):
                    found.append((check, violation))
                    scope.spend(2)
                if is_large:
                    scope.spend(size)
        return found
