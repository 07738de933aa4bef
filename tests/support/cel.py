"""Evaluating one CEL expression, and making CEL policies."""

from proxy.lang.cel.checker import Declarations
from proxy.lang.cel.compiler import check_expression
from proxy.lang.cel.emitter import generate
from proxy.lang.cel.tree import CelNode, Op
from tests.support.scopes import lone_scope


def evaluate(text, bindings=None, *, scope=None, functions=None, checked=True):
    """The bindings are hidden from the compiler, as a request's data is."""
    names = {name: CelNode(Op.READ, object, lambda _, value=value: value) for name, value in (bindings or {}).items()}
    return generate(check_expression(text, Declarations(names, functions or {}, objects=True, checked=checked)))(
        scope or lone_scope()
    )


def rule_for(*resources, group="", operations=("CREATE", "UPDATE"), **more):
    return {
        "apiGroups": [group],
        "apiVersions": ["v1"],
        "operations": list(operations),
        "resources": list(resources),
        **more,
    }


def named(**expressions):
    """For `variables` and `matchConditions`."""
    return [{"name": name, "expression": expression} for name, expression in expressions.items()]


def _policy(kind, body, *, name="rules", namespace="", annotations=None, match=None, **spec):
    metadata = {"name": name, "annotations": annotations or {}, **({"namespace": namespace} if namespace else {})}
    return {
        "apiVersion": "policies.kyverno.io/v1",
        "kind": f"Namespaced{kind}" if namespace else kind,
        "metadata": metadata,
        "spec": {"matchConstraints": {"resourceRules": [rule_for("pods")], **(match or {})}, **body, **spec},
    }


def validating(*validations, **options):
    """A policy for Pods. A validation is an expression, or its whole entry."""
    entries = [{"expression": each} if isinstance(each, str) else each for each in validations]
    return _policy("ValidatingPolicy", {"validations": entries}, **options)


def saying(message_expression, **options):
    """A policy that always fails, to show what an expression gives."""
    return validating({"expression": "false", "messageExpression": message_expression}, **options)


def mutating(*expressions, **options):
    entries = [
        {"patchType": "JSONPatch", "jsonPatch": {"expression": each}}
        if "JSONPatch" in each
        else {"patchType": "ApplyConfiguration", "applyConfiguration": {"expression": each}}
        for each in expressions
    ]
    return _policy("MutatingPolicy", {"mutations": entries}, **options)


def exception(condition="true", *, kind="ValidatingPolicy", namespace="default", annotations=None, **spec):
    return {
        "apiVersion": "policies.kyverno.io/v1",
        "kind": "PolicyException",
        "metadata": {"name": "excuse", "namespace": namespace, "annotations": annotations or {}},
        "spec": {"policyRefs": [{"kind": kind, "name": "rules"}], "matchConditions": named(it=condition), **spec},
    }
