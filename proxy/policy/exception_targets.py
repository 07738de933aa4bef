"""Exceptions that name a policy or a rule that does not exist, and so excuse less than their authors think."""

from collections.abc import Iterator, Sequence

from proxy.model.rule import Policy, PolicyException
from proxy.policy.kind_registry import CLASSIC_POLICY_KINDS
from proxy.policy.load import Bundle
from proxy.values.json import Json, list_at, text_at
from proxy.values.suggest import suggestion
from proxy.values.wildcard import matches


def missing_targets(document: Json, policies: Sequence[Policy]) -> list[str]:
    """A warning for each. Any other kind of document has none."""
    if text_at(document, "kind") != "PolicyException":
        return []
    return [*_missing_classic(document, policies), *_missing_cel(document, policies)]


def missing_targets_in(bundle: Bundle) -> dict[PolicyException, list[str]]:
    return {exception: missing_targets(exception.document, bundle.policies) for exception in bundle.exceptions}


def _missing_classic(document: Json, policies: Sequence[Policy]) -> Iterator[str]:
    classic = {policy.key: policy for policy in policies if policy.kind in CLASSIC_POLICY_KINDS}
    for index, item in enumerate(list_at(document, "spec", "exceptions")):
        place, key = f"spec.exceptions[{index}]", text_at(item, "policyName")
        if key not in classic:
            yield f'{place}: there is no policy "{key}"{_near(key, document, list(classic.values()))}'
            continue
        yield from (f"{place}: {text}" for text in missing_rules(document, item, [classic[key]]))


def missing_rules(document: Json, item: Json, namesakes: Sequence[Policy]) -> Iterator[str]:
    """For one item of a classic exception. A repository may hold several policies of the name that it gives."""
    names = [name for each in namesakes for name in (*each.rule_names, *(rule.name for rule in each.all_rules))]
    for pattern in map(str, list_at(item, "ruleNames")):
        if not any(matches(pattern, name) for name in names):
            near = suggestion(pattern, names) if _is_in_view(namesakes[0], document) else ""
            yield f'the policy "{namesakes[0].key}" has no rule "{pattern}"{near}'


def _missing_cel(document: Json, policies: Sequence[Policy]) -> Iterator[str]:
    home = text_at(document, "metadata", "namespace")
    for index, item in enumerate(list_at(document, "spec", "policyRefs")):
        kind, name = text_at(item, "kind"), text_at(item, "name")
        of_kind = [policy for policy in policies if policy.kind == kind]
        if not any(policy.key in (name, f"{home}/{name}") for policy in of_kind):
            yield f'spec.policyRefs[{index}]: there is no {kind} "{name}"{_near(name, document, of_kind)}'


def _near(name: str, document: Json, policies: Sequence[Policy]) -> str:
    return suggestion(name, [policy.key for policy in policies if _is_in_view(policy, document)])


def _is_in_view(policy: Policy, exception: Json) -> bool:
    """A suggestion must not give away the names of another namespace's policies."""
    return policy.namespace in ("", text_at(exception, "metadata", "namespace"))
