"""Image registries for `--registry`, behind calls that block."""

import asyncio
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from time import monotonic
from typing import Final

from proxy.egress.guard import EgressGuard
from proxy.egress.settings import EgressSettings
from proxy.kube.retry import CallDeadline, call_deadline
from proxy.lookups.protocol import FixedReply
from proxy.lookups.registry.on_demand import Registries
from proxy.lookups.registry.settings import RegistrySettings, default_credentials
from proxy.lookups.settings import LookupSettings
from proxy.model.lookup import TIMED_OUT, Lookup, LookupFailure, RegistryRead, Reply
from proxy.model.memory_budget import MemoryBudget
from proxy.model.scope import Scope
from proxy.policy.options import CompileOptions
from proxy.telemetry.logs import configure_logs

_NO_SECRETS: Final = FixedReply(Reply(failure=LookupFailure.NOT_FOUND))
"""The user's own Docker config stands in for the Secrets that a policy names."""


class BlockingRegistry:
    def __init__(self, runner: asyncio.Runner, registries: Registries) -> None:
        self._runner = runner
        self._registries = registries

    def fetch(self, lookups: Sequence[Lookup], scope: Scope) -> Sequence[Reply] | None:
        async def one(lookup: Lookup) -> Reply:
            assert isinstance(lookup, RegistryRead)
            call_deadline.set(CallDeadline(scope.deadline))
            return await self._registries.load(lookup, scope.request, False)

        async def load() -> Sequence[Reply]:
            return await asyncio.gather(*map(one, lookups))

        return self._runner.run(load()) if monotonic() < scope.deadline else [TIMED_OUT] * len(lookups)


@contextmanager
def open_registry(settings: RegistrySettings, options: CompileOptions) -> Iterator[BlockingRegistry]:
    configure_logs("error")
    files = settings.registry_credentials or default_credentials(Path.home() / ".docker")
    guard = EgressGuard(EgressSettings(allow_egress=options.allow_egress, egress_strict=options.egress_strict))
    size = LookupSettings().registry_cache_size
    registries = Registries(replace(settings, registry_credentials=files), guard, MemoryBudget(), size, "default")
    registries.read_secrets_with(_NO_SECRETS)
    with asyncio.Runner() as runner:
        try:
            yield BlockingRegistry(runner, registries)
        finally:
            runner.run(registries.close())
