"""The settings for running in a cluster."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Final
from urllib.parse import urlsplit

from proxy.kube.installation import DEFAULT_NAME
from proxy.kube.paths import DNS_LABEL
from proxy.review.exclusions import parse_namespace_pattern
from proxy.settings.definition import setting
from proxy.settings.types import parse_count, parse_period, parse_size
from proxy.values.go.duration import parse_seconds

LONGEST_WEBHOOK_TIMEOUT: Final = 30


def parse_name(text: str) -> str:
    if not DNS_LABEL.fullmatch(text):
        raise ValueError(f'"{text}" is not a name of up to 63 lower-case letters, digits and hyphens')
    return text


def _parse_webhook_url(text: str) -> str:
    url = urlsplit(text)
    if url.scheme != "https" or not url.hostname or not text.isascii() or url.port == 0 or set("@?# ") & set(text):
        raise ValueError("expected https://HOST[:PORT][/PATH] in ASCII, with no user, query or fragment")
    return text.rstrip("/")


def _parse_webhook_timeout(text: str) -> float:
    seconds = parse_seconds(text)
    if seconds not in range(1, LONGEST_WEBHOOK_TIMEOUT + 1):
        raise ValueError(f"the API server takes whole seconds from 1 to {LONGEST_WEBHOOK_TIMEOUT}")
    return seconds


def _parse_port(text: str) -> int:
    port = parse_count(text)
    if port > 65535:
        raise ValueError(f"{port} is not a port")
    return port


def _parse_certificate_name(text: str) -> str:
    if not re.fullmatch(r"[-a-z0-9]+/[-.a-z0-9]+", text):
        raise ValueError("expected NAMESPACE/NAME")
    return text


@dataclass(frozen=True)
class ClusterSettings:
    """In a cluster"""

    cluster_policies: bool = setting(True, "with a cluster, run the policies that are stored in it")
    exception_namespace: tuple[str, ...] = setting(
        (),
        "a namespace whose PolicyExceptions count; wildcards work",
        parse=parse_namespace_pattern,
        metavar="NS",
    )
    max_namespace_policy_size: int = setting(
        16 << 20, "the memory that the policies of one namespace may take, compiled", parse=parse_size, metavar="SIZE"
    )
    register: bool = setting(
        False, "keep our webhook configurations, certificate, policy status and Events in the cluster"
    )
    webhook_url: str = setting(
        "", "where the API server reaches us, in place of the Service", parse=_parse_webhook_url, metavar="URL"
    )
    install_name: str = setting(
        DEFAULT_NAME,
        "the name of our Service, Lease and webhook configurations",
        parse=parse_name,
        metavar="NAME",
    )
    install_namespace: str = setting(
        "",
        f"our own namespace, which no policy covers; the Pod's, or else {DEFAULT_NAME}",
        parse=parse_name,
        metavar="NS",
    )
    service_port: int = setting(443, "the port of our Service", parse=_parse_port, metavar="PORT")
    webhook_timeout: float = setting(
        10.0, "how long the API server waits for us", parse=_parse_webhook_timeout, metavar="DURATION"
    )
    webhook_ca: Path | None = setting(
        None, "the CAs of tls-cert, for the webhooks' caBundle; reloaded when it changes", parse=Path, metavar="FILE"
    )
    inject_ca_from: str = setting(
        "",
        "leave the caBundle to cert-manager, which takes it from this Certificate; webhook-ca serves until then",
        parse=_parse_certificate_name,
        metavar="NS/NAME",
    )
    certificate_lifetime: float = setting(
        365 * 86400.0,
        "of the certificates that we make; they are renewed with a third of it left",
        parse=parse_period,
        metavar="DURATION",
    )
    certificate_overlap: float = setting(
        600.0, "how long a replaced CA is still trusted", parse=parse_period, metavar="DURATION"
    )
    lease_duration: float = setting(
        10.0, "how long after a leader's death another replica takes over", parse=parse_period, metavar="DURATION"
    )
    caller_token: bool = setting(True, "with register, answer only callers that know the token in our webhooks' paths")
    token_rotation: float = setting(
        60.0,
        "how often that token changes, and how long a replaced one still counts",
        parse=parse_period,
        metavar="DURATION",
    )
    events: bool = setting(True, "with register, record violations as Events")
