"""The flags that say how policies compile in an offline command."""

import argparse
from typing import Final

from proxy.documents.files import DEFAULT_LIMITS, DocumentLimits
from proxy.policy.options import CompileOptions
from proxy.values.go.duration import parse_seconds

_DEEPEST: Final = 240
"""orjson writes no more than 255 levels, and a request adds some."""


def _origin(text: str) -> str:
    from proxy.egress.rules.url import parse_origin_pattern

    try:
        parse_origin_pattern(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None
    return text


def _duration(text: str) -> float:
    try:
        return parse_seconds(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def _count(text: str) -> int:
    if not (text.isascii() and text.isdigit() and int(text)):
        raise argparse.ArgumentTypeError(f"expected a whole number above zero, found {text!r}")
    return int(text)


def _depth(text: str) -> int:
    if _count(text) > _DEEPEST:
        raise argparse.ArgumentTypeError(f"the most is {_DEEPEST}")
    return int(text)


def add_loading_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--remove-color", action="store_true", help="no colour, as with NO_COLOR")
    add = parser.add_argument_group("as for serve").add_argument
    add("--allow-egress", action="append", default=[], type=_origin, metavar="ORIGIN", help="an origin to allow")
    add("--egress-strict", action="store_true", help="bind literal origins to --allow-egress too")
    add("--rule-timeout", type=_duration, default=CompileOptions().rule_timeout, metavar="TIME", help="default 5s")
    add("--max-depth", type=_depth, default=DEFAULT_LIMITS.max_depth, metavar="N", help="of a file; default 200")
    add("--max-alias-growth", type=_count, default=DEFAULT_LIMITS.max_alias_growth, metavar="N", help="default 100")


def limits_of(arguments: argparse.Namespace) -> DocumentLimits:
    return DocumentLimits(arguments.max_depth, arguments.max_alias_growth)


def options_of(arguments: argparse.Namespace) -> CompileOptions:
    return CompileOptions(
        rule_timeout=arguments.rule_timeout,
        allow_egress=tuple(arguments.allow_egress),
        egress_strict=arguments.egress_strict,
    )
