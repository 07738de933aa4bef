"""The operator's settings that change how a policy compiles."""

from typing import NamedTuple


class CompileOptions(NamedTuple):
    rule_timeout: float = 5.0
    allow_egress: tuple[str, ...] = ()
    egress_strict: bool = False
    """Whether `allow_egress` binds literal origins too."""
    sidecar_namespace: str = ""
    """A sidecar's namespace: no policy may read the API outside it."""
    tenant_writes: tuple[str, ...] = ("*",)
    """The kinds that a namespaced policy may write. It cannot read a source or a target of another kind either."""
    explain: bool = False
    offline: bool = False
    """Whether a values file may stand in for variables."""
    reads_registries: bool = False
    """Whether an offline command may ask registries for what no values file gives."""
    given_names: frozenset[str] = frozenset()
    """The variables that such a file defines."""
    for_reports: bool = False
    """Whether outcomes get their `properties`."""
