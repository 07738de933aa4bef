"""The certificate of a server that is given none."""

import os
from pathlib import Path
from typing import Final

from proxy.documents.files import InputError

LIFETIME: Final = 3650 * 86400


def own_certificate(folder: Path, host: str) -> tuple[Path, Path]:
    """The certificate and key in a folder, made with a new CA (`ca.crt`) if they are not there."""
    cert, key = folder / "tls.crt", folder / "tls.key"
    if cert.exists() and key.exists():
        return cert, key
    from proxy.control.certificates.issue import issue  # A server with a certificate is spared cryptography's 8 MB.

    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"{folder}: {error.strerror}") from None
    names = dict.fromkeys(("localhost", "127.0.0.1", "::1", os.uname().nodename, host))
    try:
        authority, pair = issue(filter(None, names), LIFETIME)
        with open(key, "wb", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
            file.write(pair.key)
        (folder / "ca.crt").write_bytes(authority)
        cert.write_bytes(pair.certificate)
    except (OSError, ValueError) as error:
        raise InputError(f"cannot make a certificate in {folder}: {error}") from None
    return cert, key
