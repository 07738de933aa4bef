"""The rules on which a run says nothing, so that its silence is not taken for a pass."""

from collections.abc import Iterator

from proxy.model.rule import Rule
from proxy.policy.load import Bundle


def untried_rules(bundle: Bundle, *, has_requests: bool) -> Iterator[str]:
    """A note for each. Without requests from a log, only creations are judged."""
    for policy in bundle.policies:
        for rule in policy.write_rules:
            yield f"{rule.title} was not tried: it acts after admission, and refuses nothing"
        for rule in () if has_requests else policy.rules:
            if not (rule.generated_from or _matches_creation(rule)):
                yield f"{rule.title} was not tried: it matches no creation of an object, so it needs --audit-log"


def _matches_creation(rule: Rule) -> bool:
    return any("CREATE" in target.operations and target.subresource in ("", "*") for target in rule.match.targets)
