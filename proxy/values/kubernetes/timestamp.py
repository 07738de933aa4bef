"""Times as Kubernetes objects hold them."""

from datetime import UTC, datetime


def format_timestamp(seconds: float) -> str:
    """From seconds since the epoch. Raises OverflowError or ValueError outside the years 1 to 9999."""
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
