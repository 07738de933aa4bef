"""The flags that say how policies compile in an offline command."""

import argparse
from dataclasses import dataclass, fields
from typing import Final

from proxy.documents.files import DEFAULT_LIMITS, DocumentLimits
from proxy.policy.options import CompileOptions
from proxy.policy.settings import (
    allow_egress_setting,
    egress_strict_setting,
    max_alias_growth_setting,
    rule_timeout_setting,
)
from proxy.settings.definition import setting
from proxy.settings.parser import flag_options, name_of
from proxy.settings.types import parse_count

_DEEPEST: Final = 240
"""orjson writes no more than 255 levels, and a request adds some."""


def _parse_depth(text: str) -> int:
    if parse_count(text) > _DEEPEST:
        raise ValueError(f"the most is {_DEEPEST}")
    return int(text)


@dataclass(init=False, repr=False, eq=False)
class _SharedWithServe:
    """Only the definitions are used. The values stay in the parsed arguments."""

    allow_egress: tuple[str, ...] = allow_egress_setting()
    egress_strict: bool = egress_strict_setting()
    rule_timeout: float = rule_timeout_setting()
    max_depth: int = setting(DEFAULT_LIMITS.max_depth, "deepest nesting of a file", parse=_parse_depth, metavar="N")
    max_alias_growth: int = max_alias_growth_setting()


def add_loading_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--remove-color", action="store_true", help="no colour, as with NO_COLOR")
    flags = parser.add_argument_group("as for serve")
    for each in fields(_SharedWithServe):
        default = list(each.default) if isinstance(each.default, tuple) else each.default  # argparse appends to it.
        flags.add_argument(f"--{name_of(each)}", default=default, **flag_options(each))


def limits_of(arguments: argparse.Namespace) -> DocumentLimits:
    return DocumentLimits(arguments.max_depth, arguments.max_alias_growth)


def options_of(arguments: argparse.Namespace) -> CompileOptions:
    return CompileOptions(
        rule_timeout=arguments.rule_timeout,
        allow_egress=tuple(arguments.allow_egress),
        egress_strict=arguments.egress_strict,
        reads_registries=getattr(arguments, "registry", False),
    )
