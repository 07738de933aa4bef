"""Only servers that a test starts on loopback are dialled. Other addresses go to a dialer that connects nowhere."""

import asyncio
import errno
import ssl
from contextlib import asynccontextmanager
from ipaddress import ip_address

import pytest

from proxy.doctor.audit import audit
from proxy.doctor.checks.tls_probe import Prober
from proxy.doctor.dependencies import Dependencies
from proxy.doctor.webhook_config import read_hooks
from proxy.documents.fields import Field
from proxy.egress.guard import EgressGuard
from proxy.egress.settings import EgressSettings
from tests.support.pki import Authority
from tests.support.webhook_objects import configuration, hook, service

FAILED = "WebhookServiceConnectionError"


async def examine(guard, *hooks, documents=(), timeout=30):
    hooks = read_hooks(Field(configuration(*hooks)))
    return [each[:3] for each in await audit(hooks, Dependencies(documents, None), Prober(guard, timeout))]


@asynccontextmanager
async def server(context):
    """Gives the port, a guard that allows it, and what clients sent."""
    received = []

    async def serve(reader, writer):
        received.append(await reader.read())
        writer.close()

    async with await asyncio.start_server(serve, "127.0.0.1", 0, ssl=context) as listening:
        port = listening.sockets[0].getsockname()[1]
        yield port, EgressGuard(EgressSettings(allow_egress=(f"https://127.0.0.1:{port}",))), received


@pytest.fixture
def dials():
    return []


@pytest.fixture
def dead_end(dials):
    async def resolve(name):
        return [ip_address("169.254.169.254" if name == "sly.example" else "10.0.0.1")]

    async def dial(addresses, port):
        dials.append(port)
        raise OSError(errno.ECONNREFUSED, "")

    return EgressGuard(EgressSettings(), resolve, dial)


async def test_the_certificate_must_name_the_service_and_chain_to_the_bundle(tmp_path):
    authority, context = Authority(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(*authority.write(tmp_path, "checker.tools.svc")[1:])
    services = [service(name, type="ExternalName", externalName="127.0.0.1") for name in ("checker", "other")]
    async with server(context) as (port, guard, received):
        assert await examine(guard, hook(port=port, ca=authority.pem), documents=services) == []
        for wrong in ({"ca": Authority().pem}, {"ca": authority.pem, "service": "other"}, {}):
            [(severity, reason, message)] = await examine(guard, hook(port=port, **wrong), documents=services)
            assert (severity, reason) == ("Degraded", FAILED)
            assert "its certificate is not accepted" in message
    assert not any(received)


async def test_a_silent_server_runs_out_of_time():
    async with server(None) as (port, guard, _):
        [(_, reason, message)] = await examine(guard, hook(url=f"https://127.0.0.1:{port}"), timeout=0.1)
    assert (reason, message.rpartition(": ")[2]) == (FAILED, "no answer in 0.1s")


async def test_webhooks_on_one_server_share_a_probe_and_the_path_is_not_shown(dead_end, dials):
    url = "https://hooks.example:8443/token"
    found = await examine(dead_end, hook(url=url, name="a"), hook(url=f"{url}2", name="b", failurePolicy="Ignore"))
    assert found == [
        ("Degraded", FAILED, "a: unable to connect to https://hooks.example:8443: connection refused"),
        ("Warning", FAILED, "b: unable to connect to https://hooks.example:8443: connection refused"),
    ]
    assert dials == [8443, 8443]  # One probe, tried twice.


@pytest.mark.parametrize("host", ["169.254.169.254", "127.0.0.1", "sly.example", "0x7f000001", "user@hooks.example"])
async def test_what_the_guard_refuses_is_not_probed_and_is_no_fault(dead_end, dials, host):
    alias = service(type="ExternalName", externalName=host)
    found = await examine(dead_end, hook(url=f"https://{host}/"), hook(), documents=[alias])
    assert [each[:2] for each in found] == [("Note", "WebhookNotProbed")] * 2
    assert dials == []
