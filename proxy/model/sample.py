"""A metric's value at one moment. Components count in plain integers and report these when scraped."""

from collections.abc import Mapping
from typing import Literal, NamedTuple

from proxy.values.json import EMPTY


class Sample(NamedTuple):
    name: str
    """Without the `admission_proxy_` prefix and the `_total` suffix."""
    kind: Literal["counter", "gauge"]
    help: str
    value: float
    labels: Mapping[str, str] = EMPTY
