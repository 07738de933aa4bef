"""Whether a trusted transparency log holds an entry."""

import hashlib
from base64 import b64encode
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Final

from proxy.documents.fields import Field
from proxy.signatures.cosign_formats import InclusionProof, LogEntry
from proxy.signatures.keys import signed
from proxy.signatures.reading import Rejected, decoded, reading
from proxy.signatures.trusted_root import TrustedLog
from proxy.values.json_text import dump_json

_MOST_COSIGNERS: Final = 32


def logged_time(entry: LogEntry, log: TrustedLog) -> datetime | None:
    """Checks all the evidence that the entry brings. Only a promise covers the time, and Rekor 2 gives none."""
    with reading("the log entry"):
        if entry.proof is not None:
            _check_inclusion(entry.body, entry.proof)
            _check_checkpoint(entry.proof, log)
            if not entry.promise:
                return None
        promised = {
            "body": b64encode(entry.body).decode(),
            "integratedTime": entry.integrated_time,
            "logID": entry.log_id.hex(),
            "logIndex": entry.log_index,
        }
        if not signed(log.key, entry.promise, dump_json(promised, sort_keys=True)):
            raise Rejected("the transparency log did not sign the entry")
        return datetime.fromtimestamp(entry.integrated_time, UTC)


def log_of(entry: LogEntry, logs: Sequence[TrustedLog]) -> TrustedLog | None:
    return next((log for log in logs if log.log_id == entry.log_id), None)


def _check_inclusion(body: bytes, proof: InclusionProof) -> None:
    """RFC 9162, section 2.1.3.2."""
    index, last = proof.leaf_index, proof.tree_size - 1
    node, fits = hashlib.sha256(b"\0" + body).digest(), index <= last
    for sibling in proof.hashes:
        fits = fits and last > 0
        if index % 2 or index == last:
            node = hashlib.sha256(b"\1" + sibling + node).digest()
            while index and not index % 2:
                index, last = index >> 1, last >> 1
        else:
            node = hashlib.sha256(b"\1" + node + sibling).digest()
        index, last = index >> 1, last >> 1
    if not fits or last or node != proof.root_hash:
        raise Rejected("the log entry's inclusion proof is wrong")


def _check_checkpoint(proof: InclusionProof, log: TrustedLog) -> None:
    """A signed note: the log's name, the tree's size and its root, an empty line, and a line for each signer."""
    text, _, signers = proof.checkpoint.partition("\n\n")
    _, size, root, *_ = text.split("\n", 3)
    if size != str(proof.tree_size) or decoded(Field(root)) != proof.root_hash:
        raise Rejected("the log's checkpoint is for another tree")
    for line in signers.split("\n", _MOST_COSIGNERS)[:_MOST_COSIGNERS]:
        value = decoded(Field(line.rpartition(" ")[2]))
        if value[:4] == log.log_id[:4] and signed(log.key, value[4:], f"{text}\n".encode()):
            return
    raise Rejected("the transparency log did not sign the checkpoint")
