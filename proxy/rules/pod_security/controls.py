"""Which checks make up each level and version of the standard."""

from collections.abc import Callable, Iterator, Sequence
from typing import Final, NamedTuple

from proxy.model.scope import Scope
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
        self._topic = ("controls met", minor)
        self._checks = [
            (1 << position, check, check.find, check.concerns)
            for position, check in enumerate(CHECKS)
            if check.level in levels and check.since <= minor
        ]
        self._all = sum(bit for bit, *_ in self._checks)

    def findings(self, path: Sequence[str], scope: Scope) -> tuple[list[Finding], Pod | None]:
        """Of the Pod at this path in the object, which is given with them. Raises MalformedPod.

        One level is often enforced while another is audited, so a check that found nothing is not made again.
        """
        met: int | None = scope.recall(self._topic, scope.object)
        if met is not None and not self._all & ~met:
            return [], None
        pod, found, minor = Pod(scope.object, path, scope), [], self._minor
        given, size = {""}.union(*[holder.context for holder in pod.holders]), len(pod.holders)
        is_large, known, unmet = size > _FEW_HOLDERS, met or 0, 0
        scope.spend(2 * size)
        for bit, check, find, concerns in self._checks:
            if concerns in given and not known & bit:
                for violation in find(pod, minor):
                    unmet |= bit
                    found.append((check, violation))
                    scope.spend(2)
                if is_large:
                    scope.spend(size)
        scope.learn(self._topic, scope.object, (known | self._all) & ~unmet)
        return found, pod
