"""What one part of the comparison found."""

from collections import Counter
from dataclasses import dataclass, field

SHOWN = 25


@dataclass
class Report:
    agreed: int = 0
    known: Counter = field(default_factory=Counter)
    """Differences that the docs list, by name."""
    differences: list = field(default_factory=list)

    def record(self, case, ours, theirs, known=None):
        """Counts one pair. `known()` is asked only about a difference, and gives its name or None."""
        if same(ours, theirs):
            self.agreed += 1
        elif name := known and known():
            self.known[name] += 1
        else:
            self.differences.append(f"{case}\n    ours:    {ours!r}\n    Kyverno: {theirs!r}")

    @property
    def pairs(self):
        return self.agreed + self.known.total() + len(self.differences)

    def lines(self, shown=SHOWN):
        yield (
            f"{self.pairs} pairs: {self.agreed} agree, {self.known.total()} differ as documented, "
            f"{len(self.differences)} differ otherwise"
        )
        yield from (f"  {count:6} {name}" for name, count in self.known.most_common())
        yield from (f"  {difference}" for difference in self.differences[:shown])
        if len(self.differences) > shown:
            yield f"  and {len(self.differences) - shown} more"


def same(left, right):
    """Equality of JSON values, in which true is not 1."""
    if isinstance(left, dict) and isinstance(right, dict):
        return left.keys() == right.keys() and all(same(value, right[key]) for key, value in left.items())
    if isinstance(left, list | tuple) and isinstance(right, list | tuple):
        return len(left) == len(right) and all(map(same, left, right))
    return left == right and isinstance(left, bool) == isinstance(right, bool)
