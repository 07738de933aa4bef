"""`make memory`, scaled down."""

import pytest

from tests.memory.check import run
from tests.memory.scenery import Scale

SMALL = Scale(
    limit=256 << 20,
    seconds=1,
    unfinished_heads=40,
    small_reviews=80,
    idle_connections=100,
    emoji_reviews=30,
    held_replies=2,
    large_policies=1,
    wildcard_policies=20,
    crds=3,
    brace_ingresses=2,
    pods=50,
)


@pytest.mark.slow
def test_with_every_heavy_input_at_once_the_limit_holds_and_a_bystander_is_served(tmp_path):
    report = run(tmp_path, SMALL)
    assert report.faults == []
    assert report.floods["refused by max-memory"] and report.probes and report.right_verdicts
