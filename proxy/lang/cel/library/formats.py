"""Kubernetes' format library: `format.dns1123Label().validate(name)` gives the list of faults, if there are any."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar, Final

from proxy.lang.cel.containers import NONE
from proxy.lang.cel.library.network import succeeds
from proxy.lang.cel.library.times import parse_timestamp
from proxy.lang.cel.library.urls import request_url
from proxy.lang.cel.overloads import Library
from proxy.lang.cel.values import Optional
from proxy.model.build_budget import scan
from proxy.model.scope import Scope
from proxy.values.json import MISSING

LIBRARY: Final = Library()

Check = Callable[[Scope, str], list[str]]

_LABEL: Final = "[a-z0-9]++(?:-++[a-z0-9]++)*+"
_WORD: Final = "[A-Za-z0-9]++(?:[-_.]++[A-Za-z0-9]++)*+"
_ENDS: Final = "and must start and end with a letter or digit"


@dataclass(frozen=True, slots=True)
class Format:
    cel_name: ClassVar[str] = "kubernetes.NamedFormat"

    check: Check


def _shaped(syntax: str, fault: str, longest: int | None = None) -> Check:
    def check(_: Scope, text: str) -> list[str]:
        too_long = [f"must be no more than {longest} characters"] if longest and len(text.encode()) > longest else []
        return too_long if re.fullmatch(syntax, text) else [*too_long, fault]

    return check


def _prefix_of(check: Check) -> Check:
    """A prefix may end in a dash. Kubernetes masks it together with the character before it."""
    return lambda scope, text: check(scope, f"{text[:-2]}a" if len(text) > 1 and text.endswith("-") else text)


_dns_label: Final = _shaped(_LABEL, f"must consist of lower case letters, digits or '-', {_ENDS}", 63)
_subdomain: Final = _shaped(
    rf"{_LABEL}(?:\.{_LABEL})*+", f"must consist of lower case letters, digits, '-' or '.', {_ENDS}", 253
)
_service_label: Final = _shaped(
    f"(?=[a-z]){_LABEL}",
    "must consist of lower case letters, digits or '-', start with a letter and end with a letter or digit",
    63,
)
_name_part: Final = _shaped(_WORD, f"must consist of letters, digits, '-', '_' or '.', {_ENDS}", 63)


def _qualified_name(scope: Scope, text: str) -> list[str]:
    prefix, slash, name = text.rpartition("/")
    if "/" in prefix:
        return ["must be a name with at most one prefix, such as 'example.com/MyName'"]
    faults = [f"prefix part {fault}" for fault in _subdomain(scope, prefix)] if slash else []
    return faults + [f"name part {fault}" for fault in _name_part(scope, name)]


def _date(_: Scope, text: str) -> list[str]:
    return [] if len(text) == 10 and succeeds(parse_timestamp)(f"{text}T00:00:00Z") else ["invalid date"]


_time_of_day: Final = r"(?i)([01][0-9]|2[0-3]):[0-5][0-9]:[0-5][0-9](\.[0-9]++)?(z|[+-][0-9]{2}:[0-9]{2})"


def _date_and_time(scope: Scope, text: str) -> list[str]:
    valid = text[10:11] in ("t", "T") and not _date(scope, text[:10]) and re.fullmatch(_time_of_day, text[11:])
    return [] if valid else ["invalid datetime"]


_CHECKS: Final[dict[str, Check]] = {
    "dns1123Label": _dns_label,
    "dns1123Subdomain": _subdomain,
    "dns1035Label": _service_label,
    "dns1123LabelPrefix": _prefix_of(_dns_label),
    "dns1123SubdomainPrefix": _prefix_of(_subdomain),
    "dns1035LabelPrefix": _prefix_of(_service_label),
    "qualifiedName": _qualified_name,
    "labelValue": lambda scope, text: _name_part(scope, text) if text else [],
    "uri": lambda scope, text: [] if succeeds(request_url)(scope, text) else ["invalid URI"],
    "uuid": _shaped("[0-9a-fA-F]{8}(-?[0-9a-fA-F]{4}){3}-?[0-9a-fA-F]{12}", "does not match the UUID format"),
    "byte": _shaped("(?=.)(?:[A-Za-z0-9+/]{4})*+(?:[A-Za-z0-9+/]{2}==|[A-Za-z0-9+/]{3}=)?", "invalid base64"),
    "date": _date,
    "datetime": _date_and_time,
}
_FORMATS: Final = {name: Format(check) for name, check in _CHECKS.items()}


@LIBRARY.define(".validate", Format, str, returns=Optional, scoped=True)
def _validate(scope: Scope, named: Format, text: str) -> Optional:
    scan(scope, text)
    faults = named.check(scope, text)
    return Optional(faults) if faults else NONE


LIBRARY.add("format.named", (str,), Optional, lambda name: Optional(_FORMATS.get(name, MISSING)))
for _name, _format in _FORMATS.items():
    LIBRARY.add(f"format.{_name}", (), Format, lambda named=_format: named)
