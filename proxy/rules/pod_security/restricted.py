"""The checks that the restricted level adds to the baseline. Each takes the Pod and the minor version."""

from collections.abc import Iterator
from typing import Final

from proxy.rules.pod_security.pod import Pod, PodViolation, list_in, map_in
from proxy.values.json import MISSING

_VOLUME_TYPES: Final = frozenset(
    (
        "configMap",
        "csi",
        "downwardAPI",
        "emptyDir",
        "ephemeral",
        "image",
        "persistentVolumeClaim",
        "projected",
        "secret",
    )
)
_WINDOWS_EXEMPT_SINCE: Final = 25


def privilege_escalation(pod: Pod, minor: int) -> Iterator[PodViolation]:
    if _needs_linux_fields(pod, minor):
        for container in pod.containers:
            value = container.context.get("allowPrivilegeEscalation")
            if value is not False:
                if value is None:
                    # Exclusions written for Kyverno say `values: [nil]` for this field alone.
                    value = MISSING if container.fields.get("securityContext") is None else "nil"
                yield container.violation("securityContext.allowPrivilegeEscalation", value)


def capabilities(pod: Pod, minor: int) -> Iterator[PodViolation]:
    if _needs_linux_fields(pod, minor):
        for container in pod.containers:
            settings = map_in(container.context, "capabilities")
            dropped = list_in(settings, "drop", str)
            if "ALL" not in dropped:
                yield container.violation("securityContext.capabilities.drop", sorted(set(dropped)) or MISSING)
            if "add" in settings and (forbidden := set(list_in(settings, "add", str)) - {"NET_BIND_SERVICE"}):
                yield container.violation("securityContext.capabilities.add", sorted(forbidden))


def volume_types(pod: Pod, minor: int) -> Iterator[PodViolation]:
    for index, volume in pod.volumes():
        for key in volume:
            if key in _VOLUME_TYPES and volume[key] is not None:
                break
        else:
            # A volume with no source passes: the API server makes it an emptyDir.
            for source in [key for key, value in volume.items() if key != "name" and value is not None]:
                yield pod.spec.violation(f"volumes[{index}].{source}", None)


def run_as_non_root(pod: Pod, minor: int) -> Iterator[PodViolation]:
    pod_sets_it = pod.spec.context.get("runAsNonRoot") is True
    for holder in pod.holders:
        value = holder.context.get("runAsNonRoot")
        if value is None:
            if holder.group and not pod_sets_it:
                yield holder.violation("securityContext.runAsNonRoot", like_pod=True)
        elif value is not True:
            yield holder.violation("securityContext.runAsNonRoot", value, like_pod=not pod_sets_it)


def run_as_user(pod: Pod, minor: int) -> Iterator[PodViolation]:
    for holder in pod.holders:
        user = holder.context.get("runAsUser")
        if user is not None and (type(user) is not int or user == 0):
            yield holder.violation("securityContext.runAsUser", user)


def seccomp(pod: Pod, minor: int) -> Iterator[PodViolation]:
    """Every container needs a profile. The baseline has already judged those that are set."""
    if pod.spec.context.get("seccompProfile") is None and _needs_linux_fields(pod, minor):
        for container in pod.containers:
            if container.context.get("seccompProfile") is None:
                yield container.violation("securityContext.seccompProfile.type", like_pod=True)


def _needs_linux_fields(pod: Pod, minor: int) -> bool:
    spec = pod.spec.fields
    return "os" not in spec or minor < _WINDOWS_EXEMPT_SINCE or map_in(spec, "os").get("name") != "windows"
