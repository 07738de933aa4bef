"""The checks of the baseline level. Each takes the Pod and the minor version of the standard."""

from collections.abc import Iterator
from typing import Final

from proxy.rules.pod_security.pod import Holder, Map, Pod, PodViolation, list_in, map_in
from proxy.values.json import EMPTY, Json

_CONFINED: Final = ("RuntimeDefault", "Localhost")
"""The allowed types of a seccomp or AppArmor profile."""

_DEFAULT_CAPABILITIES: Final = frozenset(
    (
        *("AUDIT_WRITE", "CHOWN", "DAC_OVERRIDE", "FOWNER", "FSETID", "KILL", "MKNOD", "NET_BIND_SERVICE"),
        *("SETFCAP", "SETGID", "SETPCAP", "SETUID", "SYS_CHROOT"),
    )
)
_SAFE_SYSCTLS_SINCE: Final = {
    "kernel.shm_rmid_forced": 0,
    "net.ipv4.ip_local_port_range": 0,
    "net.ipv4.ip_unprivileged_port_start": 0,
    "net.ipv4.ping_group_range": 0,
    "net.ipv4.tcp_syncookies": 0,
    "net.ipv4.ip_local_reserved_ports": 27,
    "net.ipv4.tcp_fin_timeout": 29,
    "net.ipv4.tcp_keepalive_intvl": 29,
    "net.ipv4.tcp_keepalive_probes": 29,
    "net.ipv4.tcp_keepalive_time": 29,
    "net.ipv4.tcp_rmem": 32,
    "net.ipv4.tcp_wmem": 32,
}
_SELINUX_TYPES_SINCE: Final = {"container_t": 0, "container_init_t": 0, "container_kvm_t": 0, "container_engine_t": 31}
_SECCOMP_FIELDS_SINCE: Final = 19

_APP_ARMOR_ANNOTATION: Final = "container.apparmor.security.beta.kubernetes.io/"
_POD_SECCOMP_ANNOTATION: Final = "seccomp.security.alpha.kubernetes.io/pod"
_CONTAINER_SECCOMP_ANNOTATION: Final = "container.seccomp.security.alpha.kubernetes.io/"
_PROBES: Final = ("livenessProbe", "readinessProbe", "startupProbe")
_HOOKS: Final = ("postStart", "preStop")
_BLANK: Final = (None, "")


def app_armor(pod: Pod, minor: int) -> Iterator[PodViolation]:
    yield from _unconfined(pod, "appArmorProfile")
    for key, profile in pod.scope.each(pod.annotations.items()):
        if key.startswith(_APP_ARMOR_ANNOTATION) and not _names_profile(profile, None, "", "runtime/default"):
            yield PodViolation(f"metadata.annotations[{key}]", profile)


def capabilities(pod: Pod, minor: int) -> Iterator[PodViolation]:
    for container in pod.containers:
        settings = map_in(container.context, "capabilities")
        if "add" in settings and (forbidden := set(list_in(settings, "add", str)) - _DEFAULT_CAPABILITIES):
            yield container.violation("securityContext.capabilities.add", sorted(forbidden))


def host_namespaces(pod: Pod, minor: int) -> Iterator[PodViolation]:
    fields = pod.spec.fields
    for field in ("hostNetwork", "hostPID", "hostIPC"):
        if field in fields and (value := fields[field]) is not None and value is not False:
            yield pod.spec.violation(field, value)


def host_path_volumes(pod: Pod, minor: int) -> Iterator[PodViolation]:
    for index, volume in pod.volumes():
        if volume.get("hostPath") is not None:
            yield pod.spec.violation(f"volumes[{index}].hostPath", map_in(volume, "hostPath").get("path"))


def host_ports(pod: Pod, minor: int) -> Iterator[PodViolation]:
    for container in pod.containers:
        for index, port in enumerate(pod.scope.each(list_in(container.fields, "ports", dict))):
            if port.get("hostPort") not in (None, 0):
                yield container.violation(f"ports[{index}].hostPort", port["hostPort"])


def host_probes(pod: Pod, minor: int) -> Iterator[PodViolation]:
    for container in pod.containers:
        fields = container.fields
        hooks = map_in(fields, "lifecycle") if "lifecycle" in fields else EMPTY
        for name in _PROBES:
            if name in fields:
                yield from _named_hosts(container, map_in(fields, name), name)
        for name in _HOOKS if hooks else ():
            if name in hooks:
                yield from _named_hosts(container, map_in(hooks, name), f"lifecycle.{name}")


def _named_hosts(container: Holder, handler: Map, place: str) -> Iterator[PodViolation]:
    for action in ("httpGet", "tcpSocket"):
        if action in handler and (host := map_in(handler, action).get("host")) not in _BLANK:
            yield container.violation(f"{place}.{action}.host", host)


def host_process(pod: Pod, minor: int) -> Iterator[PodViolation]:
    for holder in pod.holders:
        if "windowsOptions" in holder.context:
            value = map_in(holder.context, "windowsOptions").get("hostProcess")
            if value is not None and value is not False:
                yield holder.violation("securityContext.windowsOptions.hostProcess", value)


def privileged(pod: Pod, minor: int) -> Iterator[PodViolation]:
    for container in pod.containers:
        value = container.context.get("privileged")
        if value is not None and value is not False:
            yield container.violation("securityContext.privileged", value)


def proc_mount(pod: Pod, minor: int) -> Iterator[PodViolation]:
    for container in pod.containers:
        value = container.context.get("procMount")
        if value not in (None, "Default"):
            yield container.violation("securityContext.procMount", value)


def se_linux(pod: Pod, minor: int) -> Iterator[PodViolation]:
    for holder in pod.holders:
        if "seLinuxOptions" in holder.context and (options := map_in(holder.context, "seLinuxOptions")):
            for name in ("type", "user", "role"):
                value = options.get(name)
                if value not in _BLANK and not (name == "type" and _allowed(value, _SELINUX_TYPES_SINCE, minor)):
                    yield holder.violation(f"securityContext.seLinuxOptions.{name}", value)


def seccomp(pod: Pod, minor: int) -> Iterator[PodViolation]:
    if minor >= _SECCOMP_FIELDS_SINCE:
        yield from _unconfined(pod, "seccompProfile")
        return
    keys = [f"{_CONTAINER_SECCOMP_ANNOTATION}{container.fields.get('name')}" for container in pod.containers]
    for key in (_POD_SECCOMP_ANNOTATION, *keys):
        profile = pod.annotations.get(key)
        if not _names_profile(profile, None, "runtime/default", "docker/default"):
            yield PodViolation(f"metadata.annotations[{key}]", profile)


def sysctls(pod: Pod, minor: int) -> Iterator[PodViolation]:
    for index, sysctl in enumerate(pod.scope.each(list_in(pod.spec.context, "sysctls", dict))):
        if not _allowed(sysctl.get("name"), _SAFE_SYSCTLS_SINCE, minor):
            yield pod.spec.violation(f"securityContext.sysctls[{index}].name", sysctl.get("name"))


def _unconfined(pod: Pod, profile: str) -> Iterator[PodViolation]:
    for holder in pod.holders:
        if profile in holder.context and holder.context[profile] is not None:
            kind = map_in(holder.context, profile).get("type")
            if kind not in _CONFINED:
                yield holder.violation(f"securityContext.{profile}.type", kind)


def _names_profile(annotation: Json, *defaults: str | None) -> bool:
    return annotation in defaults or (type(annotation) is str and annotation.startswith("localhost/"))


def _allowed(value: Json, since: dict[str, int], minor: int) -> bool:
    return type(value) is str and value in since and since[value] <= minor
