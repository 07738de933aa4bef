"""The settings for running beside another webhook."""

from dataclasses import dataclass
from ipaddress import ip_address
from pathlib import Path

from proxy.egress.rules.origins import EgressRules, Trust
from proxy.egress.rules.url import Url, parse_host, parse_url
from proxy.settings.definition import setting
from proxy.settings.types import Address, parse_address, parse_count, parse_size
from proxy.values.go.duration import parse_seconds


def _upstream_url(text: str) -> Url:
    url = parse_url(text)
    if refusal := EgressRules().judge_origin(url.origin, Trust.OPERATOR):
        raise ValueError(refusal.reason)
    return url


def _failure_policy(text: str) -> str:
    if text not in ("Fail", "Ignore"):
        raise ValueError(f'"{text}" is not one of Fail, Ignore')
    return text


def _loopback_address(text: str) -> Address:
    address = parse_address(text)
    host = "127.0.0.1" if address.host == "localhost" else address.host
    try:
        if ip_address(host).is_loopback:
            return Address(host, address.port)
    except ValueError:
        pass
    raise ValueError(f'"{text}" is not on loopback: the egress listener serves its own Pod alone')


@dataclass(frozen=True)
class UpstreamSettings:
    """The neighbour webhook"""

    upstream: Url | None = setting(
        None,
        "a webhook that gets every review that we allow: /validate/REST and /mutate/REST go to URL/REST",
        parse=_upstream_url,
        metavar="URL",
    )
    upstream_ca: Path | None = setting(
        None, "the CA of the upstream's certificate, reloaded when it changes", parse=Path, metavar="FILE"
    )
    upstream_server_name: str = setting(
        "",
        "the name that the upstream's certificate is for, if it is not the URL's host",
        parse=parse_host,
        metavar="NAME",
    )
    upstream_timeout: float = setting(
        5.0, "deadline of a call to the upstream, within the review's own", parse=parse_seconds, metavar="DURATION"
    )
    upstream_failure_policy: str = setting(
        "Fail",
        "Fail denies when the upstream gives no valid answer; Ignore warns",
        parse=_failure_policy,
        metavar="WORD",
    )
    max_upstream_reply: int = setting(8 << 20, "largest answer of the upstream", parse=parse_size, metavar="SIZE")


@dataclass(frozen=True)
class EgressListenerSettings:
    """The egress listener"""

    egress_listen: Address | None = setting(
        None,
        "loopback address of a forward proxy that passes only the origins of allow-egress",
        parse=_loopback_address,
        metavar="HOST:PORT",
    )
    egress_max_connections: int = setting(
        256, "most open connections to the egress listener", parse=parse_count, metavar="N"
    )
    egress_idle_timeout: float = setting(
        60.0, "how long such a connection may carry nothing", parse=parse_seconds, metavar="DURATION"
    )
