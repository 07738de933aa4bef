"""The warnings that `kubectl apply` prints for a policy that compiles."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Final

from proxy.documents.fields import dotted
from proxy.documents.files import Document
from proxy.kube.client import KubeClient
from proxy.kube.definitions import readable_definitions
from proxy.kube.discovery_poller import DiscoveryPoller
from proxy.kube.errors import KubeError
from proxy.model.rule import Policy
from proxy.policy.exception_targets import missing_targets
from proxy.policy.lint.mistakes import find_mistakes, unexplored_resources
from proxy.policy.lint.notebook import Mistake, Topic
from proxy.policy.load import Loader
from proxy.policy.options import CompileOptions
from proxy.schemas.catalog import KindCatalog
from proxy.sources.cluster.admission import PolicyCheck, PolicyVerdict
from proxy.sources.store import PolicyStore
from proxy.values.json import Json

_LONGEST_WAIT: Final = 2.0
"""A warning is not worth a write that times out."""
_MOST_DEFINITIONS: Final = 8
_LOOKS_FOR_POLICY: Final = 5
_BETWEEN_LOOKS: Final = 0.1


async def advise(
    document: Document, check: PolicyCheck, options: CompileOptions, client: KubeClient, served: DiscoveryPoller
) -> PolicyVerdict:
    """Every schema is read for this one policy and then dropped, since policies change seldom."""

    async def find() -> list[Mistake]:
        catalog = KindCatalog(served=served.resources)
        wanted = await check.in_turn(document, partial(unexplored_resources, document.value, catalog))
        definitions = await readable_definitions(client, sorted(wanted)[:_MOST_DEFINITIONS])
        return await check.in_turn(document, partial(_mistakes, document, options, catalog, definitions))

    mistakes: list[Mistake] = []
    with suppress(TimeoutError, KubeError):
        async with asyncio.timeout(_LONGEST_WAIT):
            mistakes, known = await find(), served.resources
            if any(mistake.topic is Topic.KIND for mistake in mistakes):
                # The kind's CRD may have come in the same `kubectl apply`.
                await served.refresh()
                mistakes = mistakes if served.resources == known else await find()
    # Such a rule could never make its object, and only discovery could show that.
    if lines := "".join(f"\n  invalid: {mistake}" for mistake in mistakes if mistake.topic is Topic.SCOPE):
        return PolicyVerdict(f"{document.source} cannot be used:{lines}")
    return PolicyVerdict("", list(map(_warning, mistakes)))


def _warning(mistake: Mistake) -> str:
    """Scripts look for Kyverno's words about an operator at the start of the line."""
    return f"{mistake.message} at {dotted(mistake.path)}" if mistake.topic is Topic.DEPRECATED else str(mistake)


async def missing_targets_of(document: Document, store: PolicyStore) -> list[str]:
    """For an exception. Its policy may have come in the same `kubectl apply`, and gets a moment to be loaded."""
    for _ in range(_LOOKS_FOR_POLICY):
        if not missing_targets(document.value, store.bundle.policies):
            return []
        await asyncio.sleep(_BETWEEN_LOOKS)
    return missing_targets(document.value, store.bundle.policies)


def _mistakes(
    document: Document, options: CompileOptions, catalog: KindCatalog, definitions: Sequence[Json]
) -> list[Mistake]:
    policies: list[Policy] = Loader(options).load([document]).policies
    return find_mistakes(document.value, catalog.with_definitions(definitions), next(iter(policies), None))
