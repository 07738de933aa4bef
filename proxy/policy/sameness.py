"""Which policies two bundles have in common."""

from proxy.model.rule import Policy
from proxy.policy.load import Bundle
from proxy.policy.meaning import meaning_of
from proxy.values.json import Json


def unchanged_policies(first: Bundle, second: Bundle) -> set[Policy]:
    """Those of either bundle that the other has too, with the same meaning and under the same exceptions."""
    counterparts = {(policy.kind, policy.key): policy for policy in second.policies}
    unchanged: set[Policy] = set()
    for policy in first.policies:
        other = counterparts.get((policy.kind, policy.key))
        if other is not None and _with_exceptions(policy, first) == _with_exceptions(other, second):
            unchanged |= {policy, other}
    return unchanged


def _with_exceptions(policy: Policy, bundle: Bundle) -> list[Json]:
    exceptions = [each for each in bundle.exceptions if any(map(each.covers, policy.rules))]
    exceptions.sort(key=lambda exception: exception.key)
    return [meaning_of(policy.document), *(meaning_of(each.document) for each in exceptions)]
