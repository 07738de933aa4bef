"""`check-url`: the egress guard's verdict on URLs. It connects to none of them."""

import argparse
import asyncio

from proxy.app.settings import GROUPS
from proxy.egress.guard import EgressGuard, EgressRefused
from proxy.egress.rules.origins import Trust
from proxy.egress.rules.url import UrlRefused, parse_url
from proxy.egress.settings import EgressSettings
from proxy.settings.parser import Settings, add_flags


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("urls", nargs="+", metavar="URL")
    parser.add_argument(
        "--variable",
        action="store_true",
        help="judge each origin as one that came from a variable or through the egress listener",
    )
    parser.add_argument("--resolve", action="store_true", help="look names up, and judge every address too")
    add_flags(parser, [EgressSettings])


def run(arguments: argparse.Namespace) -> int:
    guard = EgressGuard(Settings(GROUPS, arguments)[EgressSettings])
    trust = Trust.ANYONE if arguments.variable else Trust.AUTHOR
    status = 0
    for text in arguments.urls:
        try:
            verdict, reason = "allowed", _why_allowed(guard, text, trust, arguments.resolve)
        except (UrlRefused, EgressRefused) as error:
            status, verdict, reason = 1, "refused", str(error)
        except OSError as error:
            status, verdict, reason = 1, "unknown", f"the name did not resolve: {error.strerror}"
        print(f"{verdict} {text if text.isprintable() else ascii(text)}: {reason}")
    return status


def _why_allowed(guard: EgressGuard, text: str, trust: Trust, resolve: bool) -> str:
    origin = parse_url(text).origin
    guard.check(origin, trust)
    listed = guard.permits(origin, Trust.ANYONE)
    reason = "--allow-egress lists the origin" if listed else "a cluster-scoped policy may write this origin out"
    if origin.address is not None:
        return reason
    if not resolve:
        return f"{reason}; its addresses are judged when it is dialled"
    return f"{reason}; it resolves to {', '.join(map(str, asyncio.run(guard.addresses(origin, trust))))}"
