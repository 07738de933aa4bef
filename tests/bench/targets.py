"""The project's main targets for speed and memory, in the order of the table that ends `make bench`."""

from enum import Enum
from typing import NamedTuple


class Goal(NamedTuple):
    parts: str
    """The names of those that measure it, with spaces between."""
    work: str
    bound: float
    wording: str
    is_ceiling: bool = False


class Target(Goal, Enum):
    CLASSIC = "serve", "Pod Security, classic", 5.5, "{} times OPA"
    CEL = "cel", "Pod Security, CEL", 5.5, "{} times OPA"
    UPDATES = "serve", "Pod Security, classic, as UPDATEs", 6.5, "{} times OPA"
    MUTATIONS = "mutation", "Five mutations", 4, "{} times OPA"
    LIBRARY_VALIDATION = "library", "Library policies that validate Pods", 2, "{} times 0.1.0"
    LIBRARY_MUTATION = "library", "Library policies that mutate Pods", 3, "{} times 0.1.0"
    LOOKUPS = "lookups", "Two lookups", 0.92, "{:.0%} of the rate without"
    ADDED_LATENCY = "api_server", "Latency added, to ValidatingAdmissionPolicies", 5.5, "{} times less"
    APPLY = "offline", "apply, 1 Pod", 4, "{} times Kyverno"
    POLICY_REPORT = "offline", "apply --policy-report, 5,000 Pods", 2, "at most {} times plain", True
    MEMORY_FROM_FILES = "serve", "Peak memory of serve, from files", 65, "under {} MB", True
    MEMORY_IN_CLUSTER = "api_server lookups", "Peak memory of serve, in a cluster", 100, "under {} MB", True

    def is_measured_by(self, part):
        return part in self.parts.split()

    def is_met_by(self, figure):
        return figure <= self.bound if self.is_ceiling else figure >= self.bound
