"""Writes ca.crt, tls.crt and tls.key: `python -m proxy.server.http.self_signed DIR HOST...`.

It runs as a process of its own, so that the server does not carry the cryptography package in its memory.
"""

import os
import sys
from pathlib import Path

from proxy.control.certificates.issue import issue

LIFETIME = 3650 * 86400


def main(folder: str, *hosts: str) -> None:
    authority, pair = issue(hosts, LIFETIME)
    with open(Path(folder, "tls.key"), "wb", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
        file.write(pair.key)
    Path(folder, "ca.crt").write_bytes(authority)
    Path(folder, "tls.crt").write_bytes(pair.certificate)


if __name__ == "__main__":
    main(*sys.argv[1:])
