"""Throwaway certificates, made apart from the product's own code."""

import ipaddress
from datetime import UTC, datetime, timedelta

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, rsa


def new_key():
    return ec.generate_private_key(ec.SECP256R1())


def rsa_key(bits):
    return rsa.generate_private_key(65537, bits)


def key_pem(key):
    return key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.TraditionalOpenSSL, serialization.NoEncryption()
    )


def _name(text):
    return x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, text)])


def _alternative_name(host):
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host)


class Authority:
    """A CA whose certificate is `.pem`. With negative `days` it has expired."""

    def __init__(self, name="test-ca", days=365):
        self._name = name
        self.key = new_key()
        signs_certificates = x509.KeyUsage(False, False, False, False, False, True, False, False, False)
        self.pem = self._sign(_name(name), self.key, days, [x509.BasicConstraints(True, None), signs_certificates])

    def issue(self, *hosts, days=365, subject=None, key=None):
        """A certificate and its key, in PEM, for a server or a client. The default hosts are the loopback ones."""
        hosts = hosts or ("localhost", "127.0.0.1")
        key = key or new_key()
        names = x509.SubjectAlternativeName([_alternative_name(host) for host in hosts])
        return self._sign(
            subject or _name(hosts[0][:64]), key, days, [x509.BasicConstraints(False, None), names]
        ), key_pem(key)

    def write(self, folder, *hosts, key=None):
        """Writes ca.crt, tls.crt and tls.key, and returns their paths."""
        paths = folder / "ca.crt", folder / "tls.crt", folder / "tls.key"
        for path, data in zip(paths, (self.pem, *self.issue(*hosts, key=key)), strict=True):
            path.write_bytes(data)
        return paths

    def _sign(self, subject, key, days, extensions):
        now = datetime.now(UTC)
        builder = (
            x509.CertificateBuilder()
            .subject_name(subject)
            .issuer_name(_name(self._name))
            .public_key(key.public_key())
            .serial_number(x509.random_serial_number())
            .not_valid_before(now + timedelta(days=min(days, 0) - 1))
            .not_valid_after(now + timedelta(days=days))
            .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
            .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(self.key.public_key()), critical=False)
        )
        for extension in extensions:
            builder = builder.add_extension(extension, critical=not isinstance(extension, x509.SubjectAlternativeName))
        return builder.sign(self.key, hashes.SHA256()).public_bytes(serialization.Encoding.PEM)
