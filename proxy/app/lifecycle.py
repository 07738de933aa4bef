"""The webhook's life, from its first listener to its last answer."""

import asyncio
import contextlib
import shlex
import signal

import orjson
import structlog

from proxy.app.assembly import Service
from proxy.app.supervision import Signals, catch_signals, supervise
from proxy.server.settings import ListenSettings
from proxy.settings.parser import Settings
from proxy.telemetry.logs import flush_logs

log = structlog.get_logger()

DRAIN_TIMEOUT = 20.0
"""With the shutdown delay, it fits in the 30 s that a Pod has by default."""


async def serve(settings: Settings, example: bool) -> int:
    signals = catch_signals()
    async with contextlib.AsyncExitStack() as cleanup:
        service = Service(settings, cleanup)
        await service.assemble()

        async def until_stopped() -> int:
            log.info("listening", **service.facts)
            if example:
                flush_logs()
                print(f"\nThis sends a privileged Pod:\n\n{_curl_command(service)}\n", flush=True)
            await _shut_down(service, signals, settings[ListenSettings].shutdown_delay)
            return 0

        return await supervise(service.jobs, until_stopped)


async def _shut_down(service: Service, signals: Signals, delay: float) -> None:
    received = await signals.get()
    log.info("shutting down", signal=received.name)
    service.health.stopping = True
    service.listener.end_keep_alive()

    async def in_order() -> None:
        # Ctrl-C has no traffic to wait for.
        await asyncio.gather(service.step_down(), asyncio.sleep(delay if received is signal.SIGTERM else 0))
        await service.listener.drain(DRAIN_TIMEOUT)

    waits = (asyncio.ensure_future(in_order()), asyncio.ensure_future(signals.get()))
    done, pending = await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)
    for wait in pending:
        wait.cancel()
    await asyncio.gather(*done)


def _curl_command(service: Service) -> str:
    container = {"name": "app", "image": "nginx:1.27", "securityContext": {"privileged": True}}
    request = {
        "uid": "example",
        "operation": "CREATE",
        "namespace": "default",
        "kind": {"group": "", "version": "v1", "kind": "Pod"},
        "resource": {"group": "", "version": "v1", "resource": "pods"},
        "object": {
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": {"name": "web", "namespace": "default"},
            "spec": {"containers": [container]},
        },
    }
    review = orjson.dumps({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": request})
    own = service.facts.get("own_ca")
    address = (
        service.address._replace(host="localhost") if service.address.host in ("0.0.0.0", "::") else service.address
    )
    options = [
        "-sS",
        "--noproxy",
        "*",
        *(("--cacert", str(own)) if own else ()),
        "-H",
        "Content-Type: application/json",
    ]
    return shlex.join(["curl", *options, f"https://{address}/validate", "-d", review.decode()])
