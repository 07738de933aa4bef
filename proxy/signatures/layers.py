"""The one way in for a layer of any format: its bytes and an attestor, to a statement or a rejection."""

from datetime import UTC, datetime

from proxy.model.images import Signatory, SignatureFormat, SignatureRead
from proxy.signatures import cosign, cosign_formats, notary
from proxy.signatures.log_records import parse_search_reply, search_query
from proxy.signatures.oci import Descriptor
from proxy.signatures.reading import Rejected, SearchNeeded
from proxy.signatures.trusted_root import TrustedRoot, parse_trusted_root, trust_of
from proxy.values.json import Json


def check_layer(
    read: SignatureRead, form: SignatureFormat, descriptor: Descriptor, layer: bytes, root: bytes, searched: bytes = b""
) -> tuple[Json, Signatory]:
    """The signed statement, if it is one, and who signed. `searched` is the log's reply to a SearchNeeded."""
    now, signer = datetime.now(UTC), read.signer
    if form is SignatureFormat.NOTARY:
        return None, notary.verify(layer, descriptor.media_type, read.digest, signer, now)
    if form is SignatureFormat.BUNDLE:
        found = cosign_formats.parse_bundle(layer)
    elif read.predicate_type:
        found = cosign_formats.parse_legacy_attestation(layer, descriptor.annotations)
    else:
        found = cosign_formats.parse_legacy_signature(layer, descriptor.annotations)
    if searched:
        found = found._replace(log_entries=parse_search_reply(searched))
    trust = trust_of(signer, parse_trusted_root(root) if root else TrustedRoot())
    try:
        return cosign.verify(found, read.digest, signer, trust, now, read.predicate_type)
    except cosign.NotLogged as missing:
        if searched or form is SignatureFormat.BUNDLE or not signer.log_url:
            raise Rejected(missing.reason) from None
        raise SearchNeeded(missing.reason, search_query(found, missing.key, layer)) from None
