"""A scope for an expression that belongs to no policy."""

from proxy.model.scope import StandaloneScope
from proxy.policy.options import CompileOptions

_RULE_TIMEOUT = CompileOptions().rule_timeout


def lone_scope(timeout=_RULE_TIMEOUT):
    return StandaloneScope(timeout)
