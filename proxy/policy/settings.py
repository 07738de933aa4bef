"""The settings that change how policies load. `serve` and the offline commands make their flags from these."""

from proxy.documents.files import DEFAULT_LIMITS
from proxy.policy.options import CompileOptions
from proxy.settings.definition import setting
from proxy.settings.types import parse_count
from proxy.values.go.duration import parse_seconds


def rule_timeout_setting() -> float:
    summary = "deadline of each rule, unless its policy sets one"
    return setting(CompileOptions().rule_timeout, summary, parse=parse_seconds, metavar="DURATION")


def max_alias_growth_setting() -> int:
    summary = "how many times its size a policy file may grow through YAML aliases"
    return setting(DEFAULT_LIMITS.max_alias_growth, summary, parse=parse_count, metavar="N")


def allow_egress_setting() -> tuple[str, ...]:
    summary = (
        "an origin that a variable may become and the egress listener may reach, such as https://*.example.com; "
        "loopback needs its exact origin"
    )
    return setting((), summary, parse=_allowed_origin, metavar="ORIGIN")


def egress_strict_setting() -> bool:
    return setting(False, "hold origins that a policy writes out to allow-egress as well")


def _allowed_origin(text: str) -> str:
    from proxy.egress.rules.url import UrlRefused, parse_origin_pattern  # Offline commands seldom need it.

    try:
        parse_origin_pattern(text)
    except UrlRefused as error:
        raise ValueError(f'"{text}" is not an origin: {error}') from None
    return text
