"""The `exclude` list of a rule, which is also the `podSecurity` list of an exception."""

import re
from collections.abc import Sequence
from typing import Final

from proxy.documents.fields import Field
from proxy.rules.pod_security.controls import CHECKS, Finding
from proxy.rules.pod_security.pod import Pod, PodViolation
from proxy.values.go.format import go_sprint
from proxy.values.json import MISSING, text_at
from proxy.values.wildcard import matcher

_CONTROLS: Final = tuple(sorted({check.control for check in CHECKS}))
_OF_THE_POD: Final = ("Host Namespaces", "HostPath Volumes", "Sysctls", "Volume Types")
_OF_CONTAINERS: Final = (
    *("Capabilities", "Host Ports", "Host Probes / Lifecycle Hooks", "Privilege Escalation"),
    *("Privileged Containers", "/proc Mount Type"),
)


class Exclusion:
    def __init__(self, field: Field) -> None:
        field.only("controlName", "images", "restrictedField", "values")
        self.control = field["controlName"].required().choice(*_CONTROLS)
        self._images = [matcher(image) for image in field["images"].texts()]
        self._field = field["restrictedField"].text()
        self._values = [matcher(value) for value in field["values"].texts()]
        if self.control in _OF_CONTAINERS and not self._images:
            raise field["images"].error(f'"{self.control}" is a control on containers, so it needs images')
        if self.control in _OF_THE_POD and self._images:
            raise field["images"].error(f'"{self.control}" is a control on the whole Pod, so it takes no images')
        if self._field and not self._values:
            raise field["values"].error("restrictedField needs values")
        if self._values and not self._field:
            raise field["restrictedField"].error("values need a restrictedField")

    def excuses(self, violation: PodViolation, pod: Pod) -> bool:
        return self._covers_place(violation, pod) and (not self._field or self._covers_value(violation, pod))

    def _covers_place(self, violation: PodViolation, pod: Pod) -> bool:
        if violation.container is None:
            return not self._images
        if not self._images:
            # Kyverno's documentation exempts a Pod's only container from "Running as Non-root" in this way.
            return violation.like_pod and len(pod.spec.fields["containers"]) == 1
        image = text_at(violation.container, "image")
        return any(matches(image) for matches in self._images)

    def _covers_value(self, violation: PodViolation, pod: Pod) -> bool:
        # Kyverno also writes * for the digits in an annotation's name, and its users' policies follow it.
        if self._field not in (re.sub(r"\[\d+]", "[*]", violation.field), re.sub(r"\d+", "*", violation.field)):
            return False
        value = violation.value
        if value is MISSING or value is None:
            return True
        texts = map(go_sprint, pod.scope.each(value) if type(value) is list else (value,))
        return all(any(matches(text) for matches in self._values) for text in texts)


def compile_exclusions(field: Field) -> list[Exclusion]:
    return [Exclusion(item) for item in field]


def unexcused(findings: list[Finding], exclusions: Sequence[Exclusion], pod: Pod) -> list[Finding]:
    left = []
    for check, violation in findings:
        pod.scope.spend(1 + len(exclusions))
        if not any(item.control == check.control and item.excuses(violation, pod) for item in exclusions):
            left.append((check, violation))
    return left
