"""The libraries that fetch, joined under the method names that they share. All go through the policy's Access."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import ClassVar, Final

from proxy.documents.fields import Field
from proxy.lang.cel.checker import Binder
from proxy.lang.cel.overloads import Library, Overload
from proxy.lang.cel.tree import CelNode, constant
from proxy.lang.cel.values import Value
from proxy.model.scope import Scope
from proxy.policy.cel.library.authorizer import AUTHORIZER_FUNCTIONS, authorizer_overloads
from proxy.policy.cel.library.call_site import CallSite
from proxy.policy.cel.library.http import HttpClient, http_overloads
from proxy.policy.cel.library.resource import ResourceClient, resource_overloads
from proxy.policy.environment import Environment


@dataclass(frozen=True, slots=True)
class GlobalContextLibrary:
    cel_name: ClassVar[str] = "globalContext"


def _global_overloads(site: CallSite, _: str) -> Library:
    site.env.access.check_global(site.field)

    def get(scope: Scope, _: GlobalContextLibrary, name: str, projection: str = "") -> Value:
        return site.env.access.read_global(scope, site.entry, name, projection, may_be_absent=True)

    library = Library()
    library.add("Get", (GlobalContextLibrary, str), object, get, fetches=True)
    library.add("Get", (GlobalContextLibrary, str, str), object, get, fetches=True)
    return library


_CLIENTS: Final[dict[str, tuple[type, tuple[str, ...], Callable[[CallSite, str], Library]]]] = {
    "resource": (ResourceClient, ("Get", "List", "Post", "ToGVR"), resource_overloads),
    "http": (HttpClient, ("Get", "Post", "Client"), http_overloads),
    "globalContext": (GlobalContextLibrary, ("Get",), _global_overloads),
}
CLIENTS: Final = {name: constant(kind()) for name, (kind, _, _) in _CLIENTS.items()}


def lookup_functions(env: Environment, field: Field, entry: str) -> dict[str, Sequence[Overload] | Binder]:
    """For one expression. Binding a call raises FieldError if no values could make it legal."""

    def bind(method: str, arguments: list[CelNode]) -> Sequence[Overload]:
        for name, (kind, methods, overloads) in _CLIENTS.items():
            if arguments[0].kind is kind and method in methods:
                return overloads(CallSite(env, field, entry or f"{name}.{method}", arguments), method)[method]
        # The load-time checks need to know the library, so it cannot hide in a `dyn`.
        raise field.error(f"{method} must be called on {' or '.join(n for n in _CLIENTS if method in _CLIENTS[n][1])}")

    def bind_check(arguments: list[CelNode]) -> Sequence[Overload]:
        return authorizer_overloads(CallSite(env, field, entry or "authorizer", arguments))

    def bind_metadata(arguments: list[CelNode]) -> Sequence[Overload]:
        from proxy.policy.cel.library.image_data import metadata_overloads  # Few policies read a registry.

        return metadata_overloads(CallSite(env, field, entry or "image.GetMetadata", arguments))

    functions: dict[str, Sequence[Overload] | Binder] = {**AUTHORIZER_FUNCTIONS, ".check": bind_check}
    functions["image.GetMetadata"] = functions["image.getMetadata"] = bind_metadata
    for method in ("Get", "List", "Post", "ToGVR", "Client"):
        # Newer versions of Kyverno start these names in lower case.
        functions[f".{method}"] = functions[f".{method[0].lower()}{method[1:]}"] = partial(bind, method)
    return functions
