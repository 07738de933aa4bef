"""Coverage whose webhooks the API server can store.

A configuration that it refuses would stop every later change, that of the token included. So lists of namespaces that
are too long are given up. That only sends more requests, and the proxy still does the exact matching.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Final

import orjson
import structlog

from proxy.control.webhooks.coverage import Coverage
from proxy.control.webhooks.coverer import Coverer
from proxy.control.webhooks.layout import lay_out
from proxy.control.webhooks.namespace_selector import NamespaceRequirements
from proxy.model.rule import ADMISSION_PHASES, Phase, Rule
from proxy.model.webhook_path import Path

log = structlog.get_logger()

_MOST_BYTES: Final = 1200 << 10
"""Of the 1.5 MiB that etcd stores. The rest is for webhooks that run no policy, or that wait to be narrowed."""
_HOOK_BYTES: Final = 3000
"""A webhook's address, CA bundle and managed fields."""
_LONGEST_CONDITION: Final = 100_000


def storable_coverage(coverer: Coverer, rules: Sequence[Rule]) -> Coverage:
    unlisted: set[Path] = set()
    coverage = coverer.of_rules(rules)
    # To send more harms least where a failed call admits.
    for path in (Path(phase, fails_closed) for phase in ADMISSION_PHASES for fails_closed in (False, True)):
        if path in coverage.listed and not _fits(coverage, path.phase):
            log.warning("webhooks widened to fit in etcd", phase=path.phase, dropped="lists of namespaces")
            unlisted.add(path)
            coverage = coverer.of_rules(rules, unlisted)
    for phase in ADMISSION_PHASES:
        if not _fits(coverage, phase):
            log.warning("webhooks widened to fit in etcd", phase=phase, dropped="exclusions")
            unlimited = {each: NamespaceRequirements() for each in coverage.limits if each.path.phase is phase}
            coverage = replace(coverage, limits={**coverage.limits, **unlimited})
    return coverage


def _fits(coverage: Coverage, phase: Phase) -> bool:
    size = 0
    for hook in lay_out(coverage, phase, frozenset()):
        size += _HOOK_BYTES + len(orjson.dumps([hook.rules(), hook.selector, hook.conditions]))
        if size > _MOST_BYTES or any(len(each["expression"]) > _LONGEST_CONDITION for each in hook.conditions):
            return False
    return True
