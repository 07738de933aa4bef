"""Whether one cosign signature counts for an attestor. It alone must pass every check."""

from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta
from typing import Final

from cryptography import x509

from proxy.documents.fields import Field
from proxy.model.images import Signatory, Signer
from proxy.signatures.certificates import key_of, pem_certificates, signing_chain
from proxy.signatures.cosign_formats import CosignSignature
from proxy.signatures.identity import check_annotations, check_identity, signatory
from proxy.signatures.keys import PublicKey, pem_keys, signed, signed_digest
from proxy.signatures.log_records import check_record
from proxy.signatures.reading import Rejected, json_object, reading
from proxy.signatures.sct import check_sct
from proxy.signatures.transparency import log_of, logged_time
from proxy.signatures.trusted_root import TrustedRoot
from proxy.values.json import Json

_CLOCK_SKEW: Final = timedelta(minutes=5)
_STATEMENT_TYPES: Final = ("https://in-toto.io/Statement/v1", "https://in-toto.io/Statement/v0.1")


class NotLogged(Rejected):
    """The signature is the signer's, and brings no log entry. A search of the log may find one."""

    def __init__(self, key: PublicKey) -> None:
        super().__init__("the signature is not in the transparency log")
        self.key = key


def verify(
    found: CosignSignature, digest: str, signer: Signer, trust: TrustedRoot, now: datetime, predicate_type: str = ""
) -> tuple[Json, Signatory]:
    """The signed statement, if it is one, and who signed. Raises Rejected."""
    certificates = pem_certificates(signer.certificate)[:1] if signer.certificate else found.certificates
    if not (signer.key or certificates):
        raise Rejected("the signature has no certificate")
    keys = pem_keys(signer.key) if signer.key else [key_of(certificates[0])]
    key = next((each for each in keys if _made(each, found, digest, signer.hash_name)), None)
    if key is None:
        is_named = signer.key or signer.certificate
        raise Rejected("the signature was made with another key" if is_named else "the signature is invalid")
    statement, annotations = _claims(found, digest, predicate_type)
    try:
        times = _proven_times(found, key, digest, signer, trust)
    except NotLogged:
        if not signer.is_bare_key:
            # A stranger's signature must not cost a search, or turn the log's outage into our error.
            _check_certificate(certificates, [certificates[0].not_valid_before_utc], signer, trust)
        check_annotations(annotations, signer.annotations)
        raise
    if any(moment > now + _CLOCK_SKEW for moment in times):
        raise Rejected("the time of signing is in the future")
    if not signer.is_bare_key:
        if not (times or signer.ignores_log):
            raise Rejected("no time is proven for the signature, by the log or by a timestamp authority")
        _check_certificate(certificates, times or [now], signer, trust)
    check_annotations(annotations, signer.annotations)  # Last, since a mismatch quotes the signer's text.
    return statement, signatory(key if signer.is_bare_key else certificates[0], annotations)


def _made(key: PublicKey, found: CosignSignature, digest: str, hash_name: str) -> bool:
    if found.message is None:
        return signed_digest(key, found.signature, digest)
    return signed(key, found.signature, found.message, hash_name)


def _claims(found: CosignSignature, digest: str, predicate_type: str) -> tuple[Json, Mapping[str, Json]]:
    """The statement, if it is one, and the annotations."""
    statement: Json = None
    with reading("the signed payload"):
        if found.is_statement:
            root = json_object(found.payload)
            root["_type"].choice(*_STATEMENT_TYPES)
            algorithm, _, value = digest.partition(":")
            subject = next((each for each in root["subject"] if each["digest"][algorithm].value == value), Field(None))
            is_ours, annotations, statement = bool(subject), subject["annotations"].mapping(), root.value
        elif found.message is None:
            is_ours, annotations = found.message_digest.hex() in ("", digest.partition(":")[2]), {}
        else:
            root = json_object(found.payload)
            is_ours = root["critical"]["image"]["docker-manifest-digest"].text() == digest
            annotations = root["optional"].mapping()
    if not is_ours:
        raise Rejected("the signature is for another image")
    if predicate_type and (statement is None or statement.get("predicateType") != predicate_type):
        raise Rejected("the attestation is of another type")
    return statement, annotations


def _proven_times(
    found: CosignSignature, key: PublicKey, digest: str, signer: Signer, trust: TrustedRoot
) -> list[datetime]:
    times: list[datetime] = []
    if found.timestamps and (signer.timestamp_chain or not signer.is_bare_key):
        from proxy.signatures.timestamps import stamped_time  # Its library takes 3 MB, and few signatures need it.

        times += filter(None, (stamped_time(each, found.stamped, trust.timestampers) for each in found.timestamps))
    if signer.timestamp_chain and not times:
        raise Rejected("the signature has no timestamp from the attestor's authority")
    if signer.ignores_log:
        return times
    if not found.log_entries:
        raise NotLogged(key)
    known = [(entry, log) for entry in found.log_entries if (log := log_of(entry, trust.logs))]
    if not known:
        raise Rejected("the log entry is from a log that is not trusted")
    for entry, log in known:
        moment = logged_time(entry, log)
        check_record(entry, found, key, digest)
        if not all(map(log.period.holds, [moment] if moment else times)):
            raise Rejected("the log's key was not in service at the time of signing")
        times += [moment] if moment else []
    return times


def _check_certificate(
    certificates: Sequence[x509.Certificate], times: Sequence[datetime], signer: Signer, trust: TrustedRoot
) -> None:
    leaf, *intermediates = certificates
    for moment in times:
        authorities = [each for chain in trust.authorities if chain.period.holds(moment) for each in chain.certificates]
        chain = signing_chain(leaf, intermediates, authorities, moment)
    if not signer.ignores_sct:
        with reading("the certificate's timestamp"):
            check_sct(chain, trust.certificate_logs)
    check_identity(leaf, signer.identities, signer.extensions)
