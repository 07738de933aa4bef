"""What the last version of a policy says about its objects, though it was deleted before it could be compiled."""

from proxy.values.json import Json, dig, list_at, text_at


def keeps_objects(policy: Json) -> dict[str, bool]:
    """For each rule, whether it orphans them or does not synchronize them. That of a GeneratingPolicy has no name."""
    if text_at(policy, "kind").endswith("GeneratingPolicy"):
        names = ("synchronize", "orphanDownstreamOnPolicyDelete")
        synchronizes, orphans = (dig(policy, "spec", "evaluation", name, "enabled") for name in names)
        return {"": bool(orphans or not synchronizes)}
    generates = {text_at(rule, "name"): dig(rule, "generate") for rule in list_at(policy, "spec", "rules")}
    return {
        name: bool(dig(generate, "orphanDownstreamOnPolicyDelete") or not dig(generate, "synchronize"))
        for name, generate in generates.items()
        if generate
    }
