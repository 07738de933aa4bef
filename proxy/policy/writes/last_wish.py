"""What the last version of a policy says about its objects, though it was deleted before it could be compiled."""

from proxy.values.json import Json, dig, list_at, text_at


def rules_that_keep_objects(policy: Json) -> frozenset[str]:
    """Those that orphan them or do not synchronize them. The one rule of a GeneratingPolicy has no name."""
    if text_at(policy, "kind").endswith("GeneratingPolicy"):
        names = ("synchronize", "orphanDownstreamOnPolicyDelete")
        synchronizes, orphans = (dig(policy, "spec", "evaluation", name, "enabled") for name in names)
        return frozenset([""] if orphans or not synchronizes else [])
    return frozenset(
        text_at(rule, "name")
        for rule in list_at(policy, "spec", "rules")
        if dig(rule, "generate", "orphanDownstreamOnPolicyDelete") or not dig(rule, "generate", "synchronize")
    )
