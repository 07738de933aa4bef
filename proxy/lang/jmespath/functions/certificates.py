"""Kyverno's `x509_decode`, which gives the JSON form of Go's certificate types."""

import re
import warnings
from base64 import b64encode
from collections.abc import Iterable
from typing import Any, Final
from urllib.parse import quote, unquote, urlsplit

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric import rsa
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

from proxy.lang.jmespath.errors import FunctionError
from proxy.values.json import Json

_BLOCK: Final = re.compile(r"^-----BEGIN ([A-Z0-9 ]++)-----", re.MULTILINE)
_MALFORMED: Final = (
    ValueError,
    TypeError,
    KeyError,
    OverflowError,
    UnsupportedAlgorithm,
    x509.DuplicateExtension,
    x509.InvalidVersion,
    x509.UnsupportedGeneralNameType,
)
_NAME_LISTS: Final = {
    "Country": "2.5.4.6",
    "Organization": "2.5.4.10",
    "OrganizationalUnit": "2.5.4.11",
    "Locality": "2.5.4.7",
    "Province": "2.5.4.8",
    "StreetAddress": "2.5.4.9",
    "PostalCode": "2.5.4.17",
}
# Go numbers these by their position.
_KEY_USAGES: Final = (
    "digital_signature",
    "content_commitment",
    "key_encipherment",
    "data_encipherment",
    "key_agreement",
    "key_cert_sign",
    "crl_sign",
    "encipher_only",
    "decipher_only",
)
_EXTENDED_USAGES: Final = (
    "2.5.29.37.0",
    *(f"1.3.6.1.5.5.7.3.{number}" for number in range(1, 10)),
    "1.3.6.1.4.1.311.10.3.3",
    "2.16.840.1.113730.4.1",
    "1.3.6.1.4.1.311.2.1.22",
    "1.3.6.1.4.1.311.61.1.1",
)
_SIGNATURE_ALGORITHMS: Final = {
    **{f"1.2.840.113549.1.1.{last}": number for last, number in ((4, 2), (5, 3), (11, 4), (12, 5), (13, 6))},
    "1.2.840.10040.4.3": 7,
    "2.16.840.1.101.3.4.3.2": 8,
    "1.2.840.10045.4.1": 9,
    **{f"1.2.840.10045.4.3.{last}": 8 + last for last in (2, 3, 4)},
    "1.3.101.112": 16,
}
_PSS_ALGORITHMS: Final = {"sha256": 13, "sha384": 14, "sha512": 15}
_HANDLED_EXTENSIONS: Final = frozenset(
    {*(f"2.5.29.{last}" for last in (14, 15, 17, 19, 30, 31, 32, 33, 35, 36, 37, 54)), "1.3.6.1.5.5.7.1.1"}
)


def x509_decode(text: str) -> Json:
    block = _BLOCK.search(text)
    if block is None or block[1] not in ("CERTIFICATE", "CERTIFICATE REQUEST"):
        raise FunctionError("the first PEM block is not a CERTIFICATE or a CERTIFICATE REQUEST")
    data = text[block.start() :].encode()
    try:
        with warnings.catch_warnings(action="ignore"):  # They would quote the certificate on standard error.
            if block[1] == "CERTIFICATE":
                return _certificate(x509.load_pem_x509_certificate(data))
            return _request(x509.load_pem_x509_csr(data))
    except _MALFORMED as error:
        raise FunctionError("the certificate is malformed", str(error)[:200]) from None


def _base64(data: bytes | None) -> str | None:
    return b64encode(data).decode() if data else None


def _listed(values: Iterable[Json]) -> Json:
    """Go writes an empty list as null."""
    return list(values) or None


def _arcs(oid: x509.ObjectIdentifier) -> list[int]:
    return [int(arc) for arc in oid.dotted_string.split(".")]


def _extension(signed: Any, kind: type) -> Any:
    return next((extension.value for extension in signed.extensions if isinstance(extension.value, kind)), None)


def _named(names: Iterable[Any] | None, kind: type[x509.GeneralName]) -> list[Any]:
    return [name.value for name in names or () if isinstance(name, kind)]


def _name(name: x509.Name) -> Json:
    def values(oid: str) -> list[str]:
        return [str(attribute.value) for attribute in name if attribute.oid.dotted_string == oid]

    return {
        **{field: _listed(values(oid)) for field, oid in _NAME_LISTS.items()},
        "CommonName": "".join(values("2.5.4.3")[-1:]),
        "SerialNumber": "".join(values("2.5.4.5")[-1:]),
        "Names": _listed({"Type": _arcs(attribute.oid), "Value": str(attribute.value)} for attribute in name),
        "ExtraNames": None,
    }


def _url(text: str) -> Json:
    url = urlsplit(text)
    opaque = bool(url.scheme) and not url.netloc and not url.path.startswith("/")
    path = "" if opaque else unquote(url.path)
    return {
        "Scheme": url.scheme,
        "Opaque": url.path if opaque else "",
        "User": {} if "@" in url.netloc else None,
        "Host": url.netloc.rpartition("@")[2],
        "Path": path,
        "RawPath": "" if opaque or quote(path, safe="/$&+,:;=@") == url.path else url.path,
        "OmitHost": bool(url.scheme) and not opaque and not text.partition(":")[2].startswith("//"),
        "ForceQuery": not url.query and text.partition("#")[0].endswith("?"),
        "RawQuery": url.query,
        "Fragment": unquote(url.fragment),
        "RawFragment": "",
    }


def _shared_fields(signed: Any) -> Json:
    key = signed.public_key()
    if not isinstance(key, rsa.RSAPublicKey):
        raise FunctionError("certificate should use rsa algorithm")
    algorithm = _SIGNATURE_ALGORITHMS.get(signed.signature_algorithm_oid.dotted_string, 0)
    if signed.signature_algorithm_oid == x509.SignatureAlgorithmOID.RSASSA_PSS:
        algorithm = _PSS_ALGORITHMS.get(signed.signature_hash_algorithm.name, 0)
    names = _extension(signed, x509.SubjectAlternativeName)
    return {
        "Raw": _base64(signed.public_bytes(Encoding.DER)),
        "RawSubject": _base64(signed.subject.public_bytes()),
        "RawSubjectPublicKeyInfo": _base64(key.public_bytes(Encoding.DER, PublicFormat.SubjectPublicKeyInfo)),
        "Signature": _base64(signed.signature),
        "SignatureAlgorithm": algorithm,
        "PublicKeyAlgorithm": 1,
        "PublicKey": {"N": str(key.public_numbers().n), "E": key.public_numbers().e},
        "Subject": _name(signed.subject),
        "Extensions": _listed(
            {"Id": _arcs(item.oid), "Critical": item.critical, "Value": _base64(item.value.public_bytes())}
            for item in signed.extensions
        ),
        "ExtraExtensions": None,
        "DNSNames": _listed(_named(names, x509.DNSName)),
        "EmailAddresses": _listed(_named(names, x509.RFC822Name)),
        "IPAddresses": _listed(map(str, _named(names, x509.IPAddress))),
        "URIs": _listed(map(_url, _named(names, x509.UniformResourceIdentifier))),
    }


def _request(request: x509.CertificateSigningRequest) -> Json:
    fields = _shared_fields(request)
    # Go reads the second field of an extension as its value, and that of a critical one is the flag.
    asked = [{"Type": item["Id"], "Value": item["Critical"] or item["Value"]} for item in fields["Extensions"] or ()]
    return {
        **fields,
        "RawTBSCertificateRequest": _base64(request.tbs_certrequest_bytes),
        "Version": 0,
        "Attributes": [{"Type": [1, 2, 840, 113549, 1, 9, 14], "Value": [asked]}] if asked else None,
    }


def _certificate(certificate: x509.Certificate) -> Json:
    def part(kind: type, attribute: str) -> Any:
        return getattr(_extension(certificate, kind), attribute, None)

    def access(method: x509.ObjectIdentifier) -> Json:
        entries = _extension(certificate, x509.AuthorityInformationAccess) or ()
        places = [entry.access_location for entry in entries if entry.access_method == method]
        return _listed(_named(places, x509.UniformResourceIdentifier))

    constrained = _extension(certificate, x509.BasicConstraints) is not None
    policies = [policy.policy_identifier for policy in _extension(certificate, x509.CertificatePolicies) or ()]
    points = _extension(certificate, x509.CRLDistributionPoints) or ()
    return {
        **_shared_fields(certificate),
        **_usages(certificate),
        **_name_constraints(certificate),
        **_count("MaxPathLen", part(x509.BasicConstraints, "path_length"), -1 if constrained else 0),
        **_count("InhibitAnyPolicy", part(x509.InhibitAnyPolicy, "skip_certs")),
        **_count("InhibitPolicyMapping", part(x509.PolicyConstraints, "inhibit_policy_mapping")),
        **_count("RequireExplicitPolicy", part(x509.PolicyConstraints, "require_explicit_policy")),
        "RawTBSCertificate": _base64(certificate.tbs_certificate_bytes),
        "RawIssuer": _base64(certificate.issuer.public_bytes()),
        "Version": certificate.version.value + 1,
        "SerialNumber": certificate.serial_number,
        "Issuer": _name(certificate.issuer),
        "NotBefore": certificate.not_valid_before_utc.isoformat().replace("+00:00", "Z"),
        "NotAfter": certificate.not_valid_after_utc.isoformat().replace("+00:00", "Z"),
        "BasicConstraintsValid": constrained,
        "IsCA": bool(part(x509.BasicConstraints, "ca")),
        "SubjectKeyId": _base64(part(x509.SubjectKeyIdentifier, "digest")),
        "AuthorityKeyId": _base64(part(x509.AuthorityKeyIdentifier, "key_identifier")),
        "OCSPServer": access(x509.OID_OCSP),
        "IssuingCertificateURL": access(x509.OID_CA_ISSUERS),
        "CRLDistributionPoints": _listed(
            url for point in points for url in _named(point.full_name, x509.UniformResourceIdentifier)
        ),
        "PolicyIdentifiers": _listed(map(_arcs, policies)),
        "Policies": _listed(policy.dotted_string for policy in policies),
        "PolicyMappings": None,
        "UnhandledCriticalExtensions": _listed(
            _arcs(item.oid)
            for item in certificate.extensions
            if item.critical and item.oid.dotted_string not in _HANDLED_EXTENSIONS
        ),
    }


def _count(field: str, count: int | None, unset: int = 0) -> Json:
    return {field: unset if count is None else count, f"{field}Zero": count == 0}


def _usages(certificate: x509.Certificate) -> Json:
    usage = _extension(certificate, x509.KeyUsage)
    # The last two can be read only with key agreement.
    readable = () if usage is None else _KEY_USAGES if usage.key_agreement else _KEY_USAGES[:-2]
    extended = list(_extension(certificate, x509.ExtendedKeyUsage) or ())
    return {
        "KeyUsage": sum(getattr(usage, name) << bit for bit, name in enumerate(readable)),
        "ExtKeyUsage": _listed(
            _EXTENDED_USAGES.index(oid.dotted_string) for oid in extended if oid.dotted_string in _EXTENDED_USAGES
        ),
        "UnknownExtKeyUsage": _listed(_arcs(oid) for oid in extended if oid.dotted_string not in _EXTENDED_USAGES),
    }


def _name_constraints(certificate: x509.Certificate) -> Json:
    constraints = _extension(certificate, x509.NameConstraints)
    fields: Json = {
        "PermittedDNSDomainsCritical": any(
            item.critical and item.value is constraints for item in certificate.extensions
        )
    }
    for side in ("Permitted", "Excluded"):
        names = getattr(constraints, f"{side.lower()}_subtrees", None)
        fields[f"{side}DNSDomains"] = _listed(_named(names, x509.DNSName))
        fields[f"{side}EmailAddresses"] = _listed(_named(names, x509.RFC822Name))
        fields[f"{side}URIDomains"] = _listed(_named(names, x509.UniformResourceIdentifier))
        fields[f"{side}IPRanges"] = _listed(
            {"IP": str(network.network_address), "Mask": _base64(network.netmask.packed)}
            for network in _named(names, x509.IPAddress)
        )
    return fields
