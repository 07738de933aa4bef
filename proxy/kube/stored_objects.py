"""The stored objects that rules can match, a page at a time."""

from collections.abc import AsyncGenerator, Iterable, Sequence
from contextlib import aclosing
from typing import Final

from proxy.kube.client import KubeClient
from proxy.kube.discovery import Resource
from proxy.kube.paths import encode_path
from proxy.model.lookup import ApiPath
from proxy.model.request import Shape
from proxy.model.rule import Rule
from proxy.values.json import Json

_PAGE_TIMEOUT: Final = 60.0


def first_versions(resources: Iterable[Resource]) -> list[Resource]:
    """Each resource once, since every version serves the same objects."""
    first: dict[tuple[str, str], Resource] = {}
    for resource in resources:
        first.setdefault((resource.group, resource.plural), resource)
    return list(first.values())


def matchable_resources(resources: Iterable[Resource], rules: Sequence[Rule]) -> list[Resource]:
    """Those that can be listed and whose creation a rule may match. Pods come last, after what controls them."""

    def is_matchable(resource: Resource) -> bool:
        shape = Shape(resource.group, resource.version, resource.plural, "", resource.kind, "CREATE", "")
        return "list" in resource.verbs and any(rule.match.covers(shape) for rule in rules)

    return sorted(first_versions(filter(is_matchable, resources)), key=lambda resource: resource.kind == "Pod")


async def stored_pages(client: KubeClient, resource: Resource, namespace: str = "") -> AsyncGenerator[list[Json], None]:
    """A list's items lack `apiVersion` and `kind`, which are filled in. Raises a KubeError."""
    path = ApiPath(resource.group, resource.version, resource.plural, namespace if resource.namespaced else "")
    head = {"apiVersion": resource.api_version, "kind": resource.kind}
    async with aclosing(client.list_pages(encode_path(path), timeout=_PAGE_TIMEOUT)) as pages:
        async for page in pages:
            yield [head | item for item in page["items"]]
