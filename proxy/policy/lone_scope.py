"""Running an expression outside any policy."""

from typing import Final, cast

from proxy.model.request import Request
from proxy.model.result import Action
from proxy.model.rule import Matcher, Phase, Policy, Rule
from proxy.model.scope import Runtime, Scope
from proxy.policy.options import CompileOptions

_RULE_TIMEOUT: Final = CompileOptions().rule_timeout


def lone_scope(timeout: float = _RULE_TIMEOUT) -> Scope:
    """A scope for an expression that belongs to no policy. It has a rule's deadline, and no lookups."""
    scope = Scope(Request({"uid": "", "kind": {"version": "", "kind": ""}, "operation": "CREATE"}), Runtime())
    policy = Policy("", "", "", {"metadata": {}})
    scope.rule = Rule(
        policy=policy,
        name="",
        phase=Phase.VALIDATE,
        match=cast(Matcher, None),
        build=lambda: lambda _: None,
        timeout=timeout,
        action=Action.DENY,
        may_deny=True,
    )
    return scope
