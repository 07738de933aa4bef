"""Keeps the findings of admission in a report, where tenants can read, and perhaps write.

They hold a user's name and groups, and `scan` runs rules as that user. So they are encrypted and bound to their object.
"""

import base64
import hashlib
from collections.abc import Iterable

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESSIV

from proxy.findings.admitted import AdmittedFinding, decode_admitted, encode_admitted


class FindingSeal:
    """Equal findings give an equal text, so that a report which has not changed is not written again."""

    def __init__(self, secret: str) -> None:
        self._cipher = AESSIV(hashlib.sha256(secret.encode()).digest())

    def close(self, findings: Iterable[AdmittedFinding], uid: str) -> str:
        return base64.b64encode(self._cipher.encrypt(encode_admitted(findings).encode(), [uid.encode()])).decode()

    def open(self, text: str, uid: str) -> tuple[AdmittedFinding, ...]:
        """Nothing for a text that we did not write for this object."""
        try:
            return decode_admitted(self._cipher.decrypt(base64.b64decode(text), [uid.encode()]))
        except (ValueError, InvalidTag):
            return ()
