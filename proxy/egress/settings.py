"""The settings of the egress guard."""

from dataclasses import dataclass

from proxy.settings.definition import setting
from proxy.settings.types import parse_size


def _allowed_origin(text: str) -> str:
    from proxy.egress.rules.url import UrlRefused, parse_origin_pattern  # Offline commands seldom need it.

    try:
        parse_origin_pattern(text)
    except UrlRefused as error:
        raise ValueError(f'"{text}" is not an origin: {error}') from None
    return text


@dataclass(frozen=True)
class EgressSettings:
    """Calls to services"""

    allow_egress: tuple[str, ...] = setting(
        (),
        "an origin that a variable may become and the egress listener may reach, such as https://*.example.com; "
        "loopback needs its exact origin",
        parse=_allowed_origin,
        metavar="ORIGIN",
    )
    egress_strict: bool = setting(False, "hold origins that a policy writes out to allow-egress as well")
    max_reply_size: int = setting(2 << 20, "largest reply of a service, decoded", parse=parse_size, metavar="SIZE")
