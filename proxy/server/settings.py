"""The settings of the webhook's listeners."""

from dataclasses import dataclass
from pathlib import Path

from proxy.settings.definition import setting
from proxy.settings.types import Address, parse_address, parse_count, parse_size
from proxy.values.go.duration import parse_seconds

LOG_LEVELS = ("debug", "info", "warning", "error")

# orjson cannot write a patch or a forwarded review that is much deeper.
DEEPEST_REVIEW = 250


def _parse_log_level(text: str) -> str:
    if text not in LOG_LEVELS:
        raise ValueError(f'"{text}" is not one of {", ".join(LOG_LEVELS)}')
    return text


def _parse_depth(text: str) -> int:
    depth = parse_count(text)
    if depth > DEEPEST_REVIEW:
        raise ValueError(f"{depth} is more than {DEEPEST_REVIEW}")
    return depth


@dataclass(frozen=True)
class ListenSettings:
    """Listeners and TLS"""

    listen: Address = setting(
        Address("127.0.0.1", 8443),
        "HTTPS address for reviews and probes; port 0 takes a free one",
        parse=parse_address,
        metavar="HOST:PORT",
    )
    metrics_listen: Address | None = setting(
        None, "HTTP address for /metrics and probes", parse=parse_address, metavar="HOST:PORT"
    )
    tls_cert: Path | None = setting(None, "certificate chain, reloaded when it changes", parse=Path, metavar="FILE")
    tls_key: Path | None = setting(None, "the key of tls-cert", parse=Path, metavar="FILE")
    cert_dir: Path | None = setting(
        None,
        "where to keep the certificate that is made when none is given, so that it outlives the process",
        parse=Path,
        metavar="DIR",
    )
    client_ca: Path | None = setting(
        None, "require a client certificate signed by this CA; reloaded when it changes", parse=Path, metavar="FILE"
    )
    shutdown_delay: float = setting(
        2.0,
        "how long to keep answering after SIGTERM, unready, while traffic moves away",
        parse=parse_seconds,
        metavar="DURATION",
    )
    log_level: str = setting(
        "info", "debug (every review), info (denials), warning or error", parse=_parse_log_level, metavar="LEVEL"
    )


@dataclass(frozen=True)
class ServerLimits:
    """Limits"""

    max_memory: int | None = setting(
        None,
        "memory that the process may take; the container's limit, or else 768Mi",
        parse=parse_size,
        metavar="SIZE",
    )
    max_review_size: int = setting(32 << 20, "largest review body", parse=parse_size, metavar="SIZE")
    max_depth: int = setting(200, "deepest nesting of a review or a policy file", parse=_parse_depth, metavar="N")
    # An object and its old version, of 3 MiB each, have no more than 3,145,728.
    max_values: int = setting(
        3_200_000, "most JSON values and keys in the large reviews being decided", parse=parse_count, metavar="N"
    )
    review_timeout: float = setting(
        10.0, "deadline of a review whose URL has no ?timeout=", parse=parse_seconds, metavar="DURATION"
    )
    max_lookups: int = setting(1000, "most lookups of one rule for one review", parse=parse_count, metavar="N")
    max_connections: int = setting(
        2048,
        "most open connections; at the limit a new one replaces the one that has been idle longest",
        parse=parse_count,
        metavar="N",
    )
    max_buffered: int = setting(
        128 << 20, "most bytes of large review bodies held at one time", parse=parse_size, metavar="SIZE"
    )
    read_timeout: float = setting(
        10.0,
        "time that a client has for its TLS handshake, to send a request, and to take the answer",
        parse=parse_seconds,
        metavar="DURATION",
    )
    idle_timeout: float = setting(
        120.0,
        "how long a connection may rest between requests; keep it above the API server's 90s",
        parse=parse_seconds,
        metavar="DURATION",
    )
