"""Kubernetes' semver library."""

import re
from dataclasses import dataclass
from typing import ClassVar, Final

from proxy.lang.cel.library.conversions import cannot_convert
from proxy.lang.cel.library.quantities import add_comparisons
from proxy.lang.cel.overloads import Library
from proxy.lang.cel.values import checked_int
from proxy.model.build_budget import ITEM, build, scan
from proxy.model.scope import Scope
from proxy.values.semver import Version, parse_version

LIBRARY: Final = Library()


@dataclass(frozen=True, order=True, slots=True)
class Semver:
    cel_name: ClassVar[str] = "kubernetes.Semver"

    version: Version


def _parse(scope: Scope, text: str, normalize: bool = False) -> Version | None:
    """Normalizing drops a leading `v` and leading zeros, and fills in a missing minor or patch number."""
    build(scope, ITEM * min(len(text), 4096))
    scan(scope, text)
    if normalize:
        parts = [re.sub("^0+(?=[0-9])", "", part) for part in text.removeprefix("v").split(".", 2)]
        if len(parts) < 3 and ("+" in parts[-1] or "-" in parts[-1]):
            return None
        text = ".".join([*parts, "0", "0"][:3])
    return parse_version(text)


@LIBRARY.define("semver", str, returns=Semver, scoped=True)
@LIBRARY.define("semver", str, bool, returns=Semver, scoped=True)
def _semver(scope: Scope, text: str, normalize: bool = False) -> Semver:
    version = _parse(scope, text, normalize)
    if version is None:
        raise cannot_convert(text, "a semantic version")
    return Semver(version)


@LIBRARY.define("isSemver", str, returns=bool, scoped=True)
@LIBRARY.define("isSemver", str, bool, returns=bool, scoped=True)
def _is_semver(scope: Scope, text: str, normalize: bool = False) -> bool:
    return _parse(scope, text, normalize) is not None


add_comparisons(LIBRARY, Semver)
LIBRARY.add(".major", (Semver,), int, lambda semver: checked_int(semver.version.major))
LIBRARY.add(".minor", (Semver,), int, lambda semver: checked_int(semver.version.minor))
LIBRARY.add(".patch", (Semver,), int, lambda semver: checked_int(semver.version.patch))
