"""What a credential plugin or an auth provider hands out."""

import math
from datetime import UTC, datetime
from typing import NamedTuple

from proxy.kube.errors import ConfigError
from proxy.kube.tls import Pem


class Issued(NamedTuple):
    token: str = ""
    certificate: Pem | None = None
    key: Pem | None = None
    expires: float = math.inf
    """In seconds since the epoch."""


def parse_expiry(value: object, what: str) -> float:
    """From RFC 3339 text, or from the date that YAML makes of it. Raises ConfigError."""
    if not value:
        return math.inf
    try:
        moment = datetime.fromisoformat(str(value))
    except ValueError:
        raise ConfigError(f"{what} is not an RFC 3339 time") from None
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
