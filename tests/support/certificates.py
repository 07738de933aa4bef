"""Certificates with many kinds of field, for `x509_decode`."""

from datetime import UTC, datetime
from functools import cache
from ipaddress import ip_address, ip_network

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from cryptography.hazmat.primitives.serialization import Encoding

SUBJECT = x509.Name.from_rfc4514_string("CN=web.example,OU=b,OU=a,O=Example,L=Oslo,C=NO")
NAMES = x509.SubjectAlternativeName(
    [
        x509.DNSName("web.example"),
        x509.IPAddress(ip_address("192.0.2.1")),
        x509.IPAddress(ip_address("2001:db8::1")),
        x509.RFC822Name("web@example.com"),
        x509.UniformResourceIdentifier("spiffe://example.com/ns/a%2Fb?x=1#y"),
        x509.UniformResourceIdentifier("urn:example:web"),
    ]
)


def _certificate(key, *extensions):
    start, end = datetime(2024, 1, 2, 3, 4, 5, tzinfo=UTC), datetime(2054, 1, 2, tzinfo=UTC)
    builder = x509.CertificateBuilder(SUBJECT, SUBJECT, key.public_key(), 4660, start, end)
    for extension in extensions:
        critical = isinstance(extension, x509.NameConstraints | x509.UnrecognizedExtension)
        builder = builder.add_extension(extension, critical)
    return builder.sign(key, hashes.SHA256())


@cache
def sample_pems():
    key = rsa.generate_private_key(65537, 2048)
    place = x509.UniformResourceIdentifier("http://ca.example/a")
    other = x509.ObjectIdentifier("1.2.3.4")
    request = x509.CertificateSigningRequestBuilder(SUBJECT)
    samples = {
        "bare": _certificate(key),
        "leaf": _certificate(
            key,
            NAMES,
            x509.BasicConstraints(False, None),
            x509.KeyUsage(True, False, True, False, True, False, False, False, True),
            x509.ExtendedKeyUsage([x509.OID_SERVER_AUTH, x509.OID_OCSP_SIGNING, other]),
            x509.AuthorityKeyIdentifier.from_issuer_public_key(key.public_key()),
            x509.AuthorityInformationAccess([x509.AccessDescription(x509.OID_OCSP, place)]),
            x509.CRLDistributionPoints([x509.DistributionPoint([place], None, None, None)]),
            x509.UnrecognizedExtension(other, b"\x05\x00"),
        ),
        "authority": _certificate(
            key,
            x509.BasicConstraints(True, 0),
            x509.SubjectKeyIdentifier.from_public_key(key.public_key()),
            x509.NameConstraints([x509.DNSName("example")], [x509.IPAddress(ip_network("192.0.2.0/24"))]),
            x509.CertificatePolicies([x509.PolicyInformation(other, None)]),
            x509.PolicyConstraints(0, 2),
            x509.InhibitAnyPolicy(1),
        ),
        "elliptic": _certificate(ec.generate_private_key(ec.SECP256R1())),
        "request": request.add_extension(NAMES, False).sign(key, hashes.SHA384()),
        "critical request": request.add_extension(NAMES, True).sign(key, hashes.SHA512()),
        "bare request": request.sign(key, hashes.SHA256()),
    }
    return {name: sample.public_bytes(Encoding.PEM).decode() for name, sample in samples.items()}
