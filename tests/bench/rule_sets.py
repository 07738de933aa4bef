"""The Pod Security rules that the benchmark runs. Each set makes the same checks in three languages."""

from pathlib import Path
from typing import NamedTuple

from tests.bench.load import BenchError
from tests.tools.programs import ROOT

HERE = Path(__file__).parent
SHARED = ROOT.parent / "shared"
"""Other projects' data, which is kept beside the repository and may be absent."""


class RuleSet(NamedTuple):
    name: str
    classic: tuple[Path, ...]
    cel: Path
    rego: Path

    @property
    def flags(self):
        """Those that make `serve` run the classic policies."""
        return tuple(f"--policies={file}" for file in self.classic)

    @property
    def missing(self):
        return [file for file in (*self.classic, self.cel) if not file.exists()]


BUNDLED = RuleSet(
    "bundled",
    tuple(ROOT / f"config/policies/pod-security-{level}.yaml" for level in ("baseline", "restricted")),
    HERE / "pod-security-cel.yaml",
    HERE / "pod-security.rego",
)
KYVERNO = RuleSet(
    "kyverno",
    (SHARED / "bench/pod-security.yaml",),
    SHARED / "bench/pod-security-cel.yaml",
    HERE / "kyverno-pod-security.rego",
)
BY_NAME = {each.name: each for each in (BUNDLED, KYVERNO)}


def add_flag(parser):
    parser.add_argument("--policies", choices=BY_NAME, help="only these Pod Security policies (default: all present)")


def chosen(name):
    """The set of this name or, with no name, every set that is present."""
    if name is None:
        return [each for each in BY_NAME.values() if not each.missing]
    if missing := BY_NAME[name].missing:
        raise BenchError(f"{missing[0]} is missing: docs/performance.md says where it comes from")
    return [BY_NAME[name]]
