"""Keeps our caller tokens and their keys out of the logs."""

import re
from typing import Final

TOKEN: Final = re.compile(r"/t-(?P<key>[0-9a-f]{8})-(?P<serial>[0-9]{1,18})-[0-9a-f]{32}")
"""A token is one path segment. The API server allows only DNS names as the segments of a Service's path."""


def without_secrets(text: str) -> str:
    """Cleans a message from the API server, which may quote a webhook's path or the keyring."""
    return re.sub(r"[0-9a-f]{64}", "[redacted]", TOKEN.sub("/[redacted]", text))
