"""A few bytes of deep nesting in one tenant's object must neither fail a list nor fill the budget."""

import orjson
import pytest

from proxy.kube.client import parse_reply
from tests.support.reviews import pod
from tests.unit.lookups.test_lookup_memory import ingress, serving, unique_host  # noqa: F401


def nested(depth, core=b"{}"):
    return b'{"f:a":' * depth + core + b"}" * depth


@pytest.mark.parametrize("depth", [300, 3000])
@pytest.mark.parametrize("count", [10, 150], ids=["one page", "several pages"])
async def test_deep_objects_change_no_verdict_of_others(serving, depth, count):  # noqa: F811
    async with serving([ingress(number) for number in range(count)]) as rig:
        for number in range(5):
            text = rig.listing.texts[number]
            rig.listing.texts[number] = text.replace(b'"annotations"', b'"fields":%s,"annotations"' % nested(depth))
        rig.use(unique_host())
        assert "the host is taken" in (await rig.decide(pod(value="host-3"))).message
        free = await rig.decide(pod(value="free"))
        assert free.allowed and not free.warnings


def test_parts_too_deep_to_parse_stay_apart_and_brackets_in_text_are_text():
    def innermost(value):
        while type(value) is dict:
            value = value["f:a"]
        return value

    text = '"\\' + "[" * 2000
    parts = (nested(2000, b"1"), nested(2000, b"2"), nested(2000, b"1"), orjson.dumps(text))
    one, two, again, same = map(innermost, parse_reply(b"[%s]" % b",".join(parts)))
    assert one == again != two and same == text
