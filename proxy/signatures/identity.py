"""What an attestor demands of a signer: a certificate's subject and extensions, and signed annotations."""

import re
from collections.abc import Mapping, Sequence
from hashlib import sha256
from typing import Final

from cryptography import x509

from proxy.model.images import Signatory, SignerIdentity
from proxy.signatures.certificates import extension_of
from proxy.signatures.keys import PublicKey, der_of
from proxy.signatures.reading import Rejected
from proxy.values.go.regex import regex_test
from proxy.values.json import Json
from proxy.values.wildcard import matches

_FULCIO: Final = "1.3.6.1.4.1.57264.1."
_PLAIN_NAMES: Final = (
    *("issuer", "githubWorkflowTrigger", "githubWorkflowSha", "githubWorkflowName", "githubWorkflowRepository"),
    "githubWorkflowRef",
)
"""Fulcio's first six extensions, in the order of their numbers. They hold bare text, and later ones a DER string."""
_LATER_NAMES: Final = (
    *("buildSignerURI", "buildSignerDigest", "runnerEnvironment", "sourceRepositoryURI", "sourceRepositoryDigest"),
    *("sourceRepositoryRef", "sourceRepositoryIdentifier", "sourceRepositoryOwnerURI"),
    *("sourceRepositoryOwnerIdentifier", "buildConfigURI", "buildConfigDigest", "buildTrigger", "runInvocationURI"),
    "sourceRepositoryVisibilityAtSigning",
)
_PLAIN_OIDS: Final = {name: f"{_FULCIO}{number}" for number, name in enumerate(_PLAIN_NAMES, 1)}
EXTENSION_OIDS: Final = _PLAIN_OIDS | {name: f"{_FULCIO}{number}" for number, name in enumerate(_LATER_NAMES, 9)}
_USERNAME, _ISSUER = f"{_FULCIO}7", f"{_FULCIO}8"
_OID: Final = re.compile(r"[0-2](\.[0-9]+)+")
_UTF8_STRING: Final = b"\x0c"


def extension_oid(name: str) -> str:
    """Empty for a name that is neither Fulcio's nor an OID."""
    return name if _OID.fullmatch(name) else EXTENSION_OIDS.get(name[:1].lower() + name[1:], "")


def check_identity(
    certificate: x509.Certificate, identities: Sequence[SignerIdentity], extensions: Sequence[tuple[str, str]]
) -> None:
    subjects, issuer = _subjects(certificate), _issuer(certificate)
    mismatches = [_mismatch(identity, subjects, issuer) for identity in identities]
    if mismatches and all(mismatches):
        raise next(filter(None, mismatches))
    for name, pattern in extensions:
        found = _extension(certificate, extension_oid(name))
        if not matches(pattern, found):
            raise Rejected("extension mismatch", f"{pattern} for {name}", found)


def check_annotations(signed: Mapping[str, Json], demanded: Sequence[tuple[str, str]]) -> None:
    for name, wanted in demanded:
        if signed.get(name) != wanted:
            raise Rejected("annotations mismatch", f"{name}={wanted}", str(signed.get(name, "none")))


def signatory(signer: PublicKey | x509.Certificate, annotations: Mapping[str, Json]) -> Signatory:
    """A keyless signer has a new key and certificate each time, so a certificate is told by whom it names."""
    identity: object
    if isinstance(signer, x509.Certificate):
        identity = _subjects(signer), signer.subject.public_bytes(), _issuer(signer) or signer.issuer.public_bytes()
        extensions = [_extension(signer, oid) for oid in EXTENSION_OIDS.values()]
    else:
        identity, extensions = der_of(signer), []
    claims = sorted(annotations.items()), extensions
    return Signatory(*(sha256(ascii(part).encode()).digest() for part in (identity, claims)))


def _issuer(certificate: x509.Certificate) -> str:
    return _extension(certificate, _ISSUER) or _extension(certificate, EXTENSION_OIDS["issuer"])


def _mismatch(identity: SignerIdentity, subjects: Sequence[str], issuer: str) -> Rejected | None:
    def fits(text: str, wanted: str, regexp: str) -> bool:
        if wanted and not (matches(wanted, text) if identity.wildcards else wanted == text):
            return False
        try:
            return not regexp or regex_test(regexp)(text)
        except ValueError:
            raise Rejected("the attestor's regular expression is invalid") from None

    if not any(fits(subject, identity.subject, identity.subject_regexp) for subject in subjects or [""]):
        return Rejected("subject mismatch", identity.subject or identity.subject_regexp, ", ".join(subjects))
    if not fits(issuer, identity.issuer, identity.issuer_regexp):
        return Rejected("issuer mismatch", identity.issuer or identity.issuer_regexp, issuer)
    return None


def _subjects(certificate: x509.Certificate) -> list[str]:
    subjects = []
    for name in extension_of(certificate, x509.SubjectAlternativeName) or ():
        if isinstance(name, x509.RFC822Name | x509.UniformResourceIdentifier | x509.DNSName):
            subjects.append(name.value)
        elif isinstance(name, x509.OtherName) and name.type_id.dotted_string == _USERNAME:
            subjects.append(_der_text(name.value))
    return subjects


def _extension(certificate: x509.Certificate, oid: str) -> str:
    for each in certificate.extensions:
        if each.oid.dotted_string == oid and isinstance(each.value, x509.UnrecognizedExtension):
            value = each.value.value
            return value.decode(errors="replace") if oid in _PLAIN_OIDS.values() else _der_text(value)
    return ""


def _der_text(value: bytes) -> str:
    """The text of a UTF8String that fills the whole value."""
    if len(value) < 2 or not value.startswith(_UTF8_STRING):
        return ""
    length_bytes = value[1] - 0x80 if value[1] >= 0x80 else 0
    return value[2 + length_bytes :].decode(errors="replace")
