"""A replica's control loops inside the test's own process, where its client can be made to misbehave."""

import asyncio
from contextlib import asynccontextmanager

from proxy.control.replica import Replica
from proxy.control.settings import ClusterSettings
from proxy.policy.options import CompileOptions
from proxy.sources.store import PolicyStore


class InProcess:
    def __init__(self, client, *, sidecar_namespace="", **settings):
        self.store = PolicyStore(CompileOptions())
        self.control = Replica(
            ClusterSettings(**settings),
            client,
            self.store,
            shadow=False,
            sidecar_namespace=sidecar_namespace,
            has_files=False,
            shutdown_delay=0,
            install_certificate=lambda *_: None,
        )

    @property
    def policies(self):
        return {policy.name for policy in self.store.current.policies}


@asynccontextmanager
async def in_process(client, **settings):
    """Closes the client at the end."""
    replica = InProcess(client, **settings)
    running = asyncio.create_task(replica.control.run())
    try:
        yield replica
    finally:
        await replica.control.stop()
        running.cancel()
        await asyncio.wait([running])
        await client.close()
