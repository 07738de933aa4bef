"""How long a service lets its reply be kept."""

from collections.abc import Mapping
from typing import Final

LONGEST_LIFETIME: Final = 86400.0


def lifetime(headers: Mapping[str, str]) -> float:
    """The seconds for which a reply's own headers let it be kept. Of two ages the lower counts."""
    directives = [item.strip().partition("=") for item in headers.get("cache-control", "").lower().split(",")]
    if "*" in headers.get("vary", "") or any(name in ("no-store", "no-cache") for name, _, _ in directives):
        return 0
    ages = [_seconds(value.strip('"'), 0) for name, _, value in directives if name in ("max-age", "s-maxage")]
    return min(min(ages, default=0) - _seconds(headers.get("age", "0"), float("inf")), LONGEST_LIFETIME)


def _seconds(text: str, otherwise: float) -> float:
    return float(text[:18]) if text.isascii() and text.isdigit() else otherwise
