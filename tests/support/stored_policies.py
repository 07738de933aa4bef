"""Policy objects as a replica remembers them, for tests of what writes their status."""

from types import SimpleNamespace

from proxy.model.memory_budget import MemoryBudget, Tenure
from proxy.policy.kind_registry import find_kind
from proxy.sources.cluster.choice import StoredPolicy
from proxy.sources.cluster.policy_object import Bodies, summarize


def as_stored(*objects):
    """Stands in for ClusterPolicies, with these objects as the API server gave them."""
    bodies = Bodies(MemoryBudget().account("policies", Tenure.STANDING), 1 << 20)
    stored = {}
    for each in objects:
        group, _, version = each["apiVersion"].partition("/")
        kind = find_kind(group, each["kind"])
        resource = SimpleNamespace(group=group, version=version, plural=kind.plural, subresources={"status"})
        stored[each["metadata"]["uid"]] = StoredPolicy(kind, resource, summarize(each, None, bodies, counts=True))
    return SimpleNamespace(stored=stored)
