"""What a classic rule adds to its entry in a report. Only `scan` compiles it, so it changes no verdict at admission."""

from collections.abc import Callable
from contextlib import suppress
from typing import Final

import orjson

from proxy.documents.fields import Field, FieldError
from proxy.lang.template.placeholders import compile_message
from proxy.lang.template.variables import Names
from proxy.model.result import Outcome
from proxy.model.rule import Body
from proxy.model.scope import Scope
from proxy.rules.pod_security.controls import ControlCheck, Finding
from proxy.values.json import text_at
from proxy.values.kubernetes.image import parse_image

_MOST_PROPERTIES: Final = 16
_LONGEST_KEY: Final = 128
_CHECK_IDS: Final = {
    "Privilege Escalation": "allowPrivilegeEscalation",
    "AppArmor": "appArmorProfile",
    "Capabilities": "capabilities_{level}",
    "Host Namespaces": "hostNamespaces",
    "HostPath Volumes": "hostPathVolumes",
    "Host Ports": "hostPorts",
    "Host Probes / Lifecycle Hooks": "hostProbesAndHostLifecycle",
    "Privileged Containers": "privileged",
    "/proc Mount Type": "procMount",
    "Volume Types": "restrictedVolumes",
    "Running as Non-root": "runAsNonRoot",
    "Running as Non-root user": "runAsUser",
    "SELinux": "seLinuxOptions",
    "Seccomp": "seccompProfile_{level}",
    "Sysctls": "sysctls",
    "HostProcess": "windowsHostProcess",
}
"""Kubernetes' own names for the checks, by control."""


def with_report_properties(body: Body, field: Field, names: Names) -> Body:
    """`reportProperties` are filled in and redacted as messages are. One that cannot be is shown as it was written."""
    keys = list(field.value)[:_MOST_PROPERTIES] if type(field.value) is dict else []
    fillers = {str(key)[:_LONGEST_KEY]: _filler(field[key], names) for key in keys}

    def run(scope: Scope) -> Outcome | None:
        outcome = body(scope)
        if outcome is None:
            return None
        return outcome._replace(properties={key: fill(scope) for key, fill in fillers.items()} | {**outcome.properties})

    return run


def _filler(field: Field, names: Names) -> Callable[[Scope], str]:
    try:
        return compile_message(field, names)
    except FieldError:
        return lambda _: str(field.value)


def pod_security_properties(level: str, version: str, refused: list[Finding], left: list[Finding]) -> dict[str, str]:
    """The controls that are `left` in violation, each with the images of the containers that the rule `refused`."""
    controls = [
        {"ID": _id_of(check), "Name": check.control, "Images": _images(check, refused)}
        for check in dict.fromkeys(check for check, _ in left)
    ]
    return {
        "standard": level,
        "version": version,
        "controls": ",".join(str(each["ID"]) for each in controls),
        "controlsJSON": orjson.dumps(controls).decode(),
    }


def _id_of(check: ControlCheck) -> str:
    return _CHECK_IDS[check.control].format(level=check.level)


def _images(wanted: ControlCheck, findings: list[Finding]) -> list[str]:
    images = set()
    for check, violation in findings:
        if check is wanted:
            with suppress(ValueError):
                images.add(parse_image(text_at(violation.container, "image")).reference)
    return sorted(images)
