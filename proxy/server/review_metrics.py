"""Counting reviews, and the Prometheus text of every component's counts."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import accumulate
from typing import TYPE_CHECKING, Final

from proxy.model.sample import Sample

if TYPE_CHECKING:
    from prometheus_client import Metric

PREFIX: Final = "admission_proxy_"
ENDPOINTS: Final = ("validate", "mutate", "policies")
DECISIONS: Final = ("allowed", "denied", "patched", "skipped", "refused", "malformed", "error")
LIMITS: Final = (
    "max-review-size",
    "max-depth",
    "max-values",
    "max-buffered",
    "max-memory",
    "max-connections",
    "overload",
)
BUCKETS: Final = (0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10)
MOST_RULE_SERIES: Final = 1000


class EndpointCounts:
    def __init__(self) -> None:
        self.decisions = dict.fromkeys(DECISIONS, 0)
        self.buckets = [0] * (len(BUCKETS) + 1)
        self.seconds = 0.0

    def add(self, decision: str, seconds: float) -> None:
        self.decisions[decision] += 1
        self.buckets[bisect_left(BUCKETS, seconds)] += 1
        self.seconds += seconds


class Count:
    __slots__ = ("value",)

    def __init__(self) -> None:
        self.value = 0


class ReviewCounts:
    """Plain integers: a prometheus-client counter takes a lock for each step."""

    def __init__(self) -> None:
        self.endpoints = {name: EndpointCounts() for name in ENDPOINTS}
        self.limits = Counter(dict.fromkeys(LIMITS, 0))
        self._results: dict[tuple[str, str, str], Count] = {}
        self.timeouts = 0
        self._exceptions: Counter[str] = Counter()

    def add_exceptions(self, keys: Iterable[str]) -> None:
        for key in keys:
            has_room = key in self._exceptions or len(self._exceptions) < MOST_RULE_SERIES
            self._exceptions[key if has_room else "(other)"] += 1

    def of_results(self, namespace: str, policy: str, rule: str, status: str) -> Count:
        """The series for a rule's failures, or for its errors."""
        # Tenants choose the names of namespaced policies, so those share one series.
        key = ("(namespaced)", "", status) if namespace else (policy, rule, status)
        if key not in self._results and len(self._results) >= MOST_RULE_SERIES:
            key = ("(other)", "", status)
        return self._results.setdefault(key, Count())

    def samples(self) -> Iterable[Sample]:
        for endpoint, counts in self.endpoints.items():
            for decision, count in counts.decisions.items():
                yield Sample("reviews", "counter", "Reviews.", count, {"endpoint": endpoint, "decision": decision})
        for limit, count in self.limits.items():
            yield Sample("limit_refusals", "counter", "Reviews refused by a limit.", count, {"limit": limit})
        for (policy, rule, status), results in self._results.items():
            labels = {"policy": policy, "rule": rule, "result": str(status)}
            yield Sample("rule_results", "counter", "Rules that failed or ended in an error.", results.value, labels)
        for key, count in self._exceptions.items():
            yield Sample("exceptions_used", "counter", "Rules that an exception excused.", count, {"exception": key})
        yield Sample("rule_timeouts", "counter", "Rules that ran out of time.", self.timeouts)


class Exposition:
    def __init__(self, counts: ReviewCounts | None, sources: Sequence[Callable[[], Iterable[Sample]]]) -> None:
        """`counts` is None in a process that answers no reviews."""
        self._counts = counts
        self._sources = (counts.samples, *sources) if counts else sources

    def render(self) -> bytes:
        # A server that is never scraped does not pay for this import.
        from prometheus_client import generate_latest

        return generate_latest(self)

    def collect(self) -> Iterator["Metric"]:
        from prometheus_client import PROCESS_COLLECTOR, Metric
        from prometheus_client.core import HistogramMetricFamily

        families: dict[str, Metric] = {}
        for source in self._sources:
            for sample in source():
                name = PREFIX + sample.name
                if name not in families:
                    families[name] = Metric(name, sample.help, sample.kind)
                suffix = "_total" if sample.kind == "counter" else ""
                families[name].add_sample(name + suffix, dict(sample.labels), float(sample.value))
        yield from families.values()
        yield from PROCESS_COLLECTOR.collect()
        if self._counts is None:
            return

        latency = HistogramMetricFamily(
            f"{PREFIX}review_duration_seconds", "From a review's last byte to its answer.", labels=["endpoint"]
        )
        bounds = [*(str(float(bound)) for bound in BUCKETS), "+Inf"]
        for endpoint, counts in self._counts.endpoints.items():
            latency.add_metric([endpoint], list(zip(bounds, accumulate(counts.buckets), strict=True)), counts.seconds)
        yield latency
