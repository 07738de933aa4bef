"""What one part of the comparison found."""

from collections import Counter
from dataclasses import dataclass, field

SHOWN = 25
_USUAL_CAP = 0.01
_SLACK = 8
"""Pairs beyond its share that an excuse may have, since those of one case come together."""


@dataclass
class Report:
    caps: dict = field(default_factory=dict)
    """The share of all pairs that an excuse may cover, where that is not the usual one."""
    agreed: int = 0
    excused: int = 0
    known: Counter = field(default_factory=Counter)
    """Differences that the docs list, by name."""
    differences: list = field(default_factory=list)
    violations: list = field(default_factory=list)
    """Results of ours that break our own invariants, whatever Kyverno says."""

    def record(self, case, ours, theirs, known=None):
        """Counts one pair. `known()` is asked only about a difference, and gives None, its name, or a set of names."""
        if same(ours, theirs):
            self.agreed += 1
        elif names := known and known():
            self.excused += 1
            self.known.update([names] if isinstance(names, str) else names)
        else:
            self.differences.append(f"{case}\n    ours:    {ours!r}\n    Kyverno: {theirs!r}")

    @property
    def faults(self):
        """All that fails the comparison."""
        most = {name: int(self.caps.get(name, _USUAL_CAP) * self.pairs) + _SLACK for name in self.known}
        excess = [
            f"{name}: {count} pairs, past its cap of {most[name]}"
            for name, count in self.known.items()
            if count > most[name]
        ]
        return excess + self.violations + self.differences

    @property
    def pairs(self):
        return self.agreed + self.excused + len(self.differences)

    def lines(self, shown=SHOWN):
        yield (
            f"{self.pairs} pairs: {self.agreed} agree, {self.excused} differ as documented, "
            f"{len(self.differences)} differ otherwise"
        )
        yield from (f"  {count:6} {name}" for name, count in self.known.most_common())
        yield from (f"  {fault}" for fault in self.faults[:shown])
        if len(self.faults) > shown:
            yield f"  and {len(self.faults) - shown} more"


def same(left, right):
    """Equality of JSON values, in which true is not 1."""
    if isinstance(left, dict) and isinstance(right, dict):
        return left.keys() == right.keys() and all(same(value, right[key]) for key, value in left.items())
    if isinstance(left, list | tuple) and isinstance(right, list | tuple):
        return len(left) == len(right) and all(map(same, left, right))
    return left == right and isinstance(left, bool) == isinstance(right, bool)
