"""Kyverno's `generator` library. It writes nothing: the objects wait in the run for the rule to collect them."""

from proxy.lang.cel.overloads import Library
from proxy.lang.cel.values import Value
from proxy.model.scope import Scope


def generator_functions(tenant: str) -> Library:
    """A namespaced policy may leave out the namespace."""

    def apply(scope: Scope, namespace: str, objects: list[Value]) -> bool:
        scope.run.generate(namespace, objects)
        return True

    library, names = Library(), "generator.Apply generator.apply"
    library.add(names, (str, list), bool, apply, scoped=True)
    if tenant:
        library.add(names, (list,), bool, lambda scope, objects: apply(scope, tenant, objects), scoped=True)
    return library
