"""We trust the API servers that kubectl trusts, and say why a handshake failed."""

import asyncio
import json
import ssl
import subprocess
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address
from typing import Any, NamedTuple

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization

from proxy.kube.errors import KubeError
from tests.e2e.test_api_client import connected
from tests.support.pki import key_pem, new_key
from tests.tools.programs import tool


class BareCertificate(NamedTuple):
    name: x509.Name
    key: Any
    pem: bytes


def certificate(name, issuer=None, *, address=None, days=1):
    """With no key identifiers and no key usage, as older installers make them. Without an address it is a CA."""
    subject, key = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, name)]), new_key()
    issuer, end = issuer or BareCertificate(subject, key, b""), datetime.now(UTC) + timedelta(days=days)
    builder = x509.CertificateBuilder(issuer.name, subject, key.public_key(), 1, end - timedelta(days=2), end)
    names = address and x509.SubjectAlternativeName([x509.IPAddress(ip_address(address))])
    signed = builder.add_extension(names or x509.BasicConstraints(True, None), False).sign(issuer.key, hashes.SHA256())
    return BareCertificate(subject, key, signed.public_bytes(serialization.Encoding.PEM))


ROOT = certificate("root")
MIDDLE = certificate("intermediate", ROOT)
SERVER = certificate("server", MIDDLE, address="127.0.0.1")
CASES = {
    "a root": (ROOT.pem, SERVER, ""),
    "an intermediate": (MIDDLE.pem, SERVER, ""),
    "the server's own certificate": (SERVER.pem, SERVER, ""),
    "a bundle with comments": ("# Zürich\r\n".encode() + ROOT.pem.replace(b"\n", b"\r\n"), SERVER, ""),
    "another root": (certificate("other").pem, SERVER, "not trusted: unable to get local issuer"),
    "a sibling": (certificate("sibling", ROOT).pem, SERVER, "not trusted: unable to get local issuer"),
    "expired": (ROOT.pem, certificate("server", MIDDLE, address="127.0.0.1", days=-1), "has expired"),
    "another address": (ROOT.pem, certificate("server", MIDDLE, address="127.0.0.2"), "IP address mismatch"),
    "no certificate": (b"<html>", SERVER, "holds no PEM certificate"),
    "no TLS": (ROOT.pem, None, "TLS failed: "),
}


async def answer(reader, writer):
    await reader.read(1 << 16)
    writer.write(b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\nConnection: close\r\n\r\n{}")
    writer.close()


@pytest.mark.parametrize("case", CASES)
async def test_a_server_is_trusted_if_kubectl_trusts_it(tmp_path, case):
    authority, served, refusal = CASES[case]
    tls = None
    if served:
        (tmp_path / "server.pem").write_bytes(served.pem + MIDDLE.pem + key_pem(served.key))
        tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        tls.load_cert_chain(tmp_path / "server.pem")
    server = await asyncio.start_server(answer, "127.0.0.1", 0, ssl=tls)
    cluster = {"server": f"https://127.0.0.1:{server.sockets[0].getsockname()[1]}", "certificate-authority": "ca.crt"}
    config = {
        "current-context": "c",
        "contexts": [{"name": "c", "context": {"cluster": "k", "user": "u"}}],
        "clusters": [{"name": "k", "cluster": cluster}],
        "users": [{"name": "u", "user": {"token": "unused"}}],
    }
    (tmp_path / "config").write_text(json.dumps(config))
    (tmp_path / "ca.crt").write_bytes(authority)
    command = [tool("kubectl"), f"--kubeconfig={tmp_path / 'config'}", "get", "--raw=/version"]
    theirs = await asyncio.to_thread(subprocess.run, command, capture_output=True, text=True)
    try:
        async with connected(tmp_path / "config") as client:
            ours = await client.request("GET", "/version")
    except KubeError as error:
        ours = str(error)
    server.close()
    assert bool(theirs.returncode) == bool(refusal), theirs.stderr
    assert refusal in ours if refusal else ours == {}
