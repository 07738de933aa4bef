import json
from unittest.mock import patch

import pytest
from hypothesis import given
from hypothesis import strategies as st

from proxy.model.memory_budget import MemoryBudget
from proxy.model.request import MalformedRequest
from proxy.review.allowance import LimitExceeded
from proxy.review.decode import find_namespace, find_uid, read_request
from proxy.review.encode import answer, deliverable_warnings, plain_admission
from proxy.review.review_memory import ReviewClaim, ReviewMemory
from proxy.server.routes import Router
from proxy.values import json_weight
from tests.support.reviews import pod, review

JSON = st.recursive(
    st.none() | st.integers(0, 9) | st.text('{}[],: "\\x', max_size=4),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text("[]a", max_size=2), inner, max_size=3),
)


def depth(value):
    if isinstance(value, dict | list):
        return 1 + max(map(depth, value.values() if isinstance(value, dict) else value), default=0)
    return 0


@given(JSON, st.integers(4, 8))
def test_the_nesting_limit_is_exact_whatever_strings_hold(value, limit):
    sent = review(pod(), object=value)
    body = json.dumps(sent).encode()
    if depth(sent) > limit:
        with pytest.raises(LimitExceeded, match="max-depth"):
            read_request(body, limit)
    else:
        assert read_request(body, limit).object == value


def values_in(value):
    if isinstance(value, dict):
        return 1 + len(value) + sum(map(values_in, value.values()))
    return 1 + sum(map(values_in, value)) if isinstance(value, list) else 1


@given(JSON, st.sampled_from([None, 1]), st.sampled_from([1, 2, 3, 7, 1000]))
def test_values_are_counted_exactly_whatever_strings_hold(value, indent, window):
    body = json.dumps([value, [""], {}], indent=indent).replace("{}", "{ }").encode()
    with patch.object(json_weight, "_WINDOW", window):
        assert json_weight.measure_json(body).values == values_in(json.loads(body))


def test_nesting_past_the_parsers_own_limit_is_the_same_refusal():
    with pytest.raises(LimitExceeded, match="more than 200 levels"):
        read_request(b"[" * 5000 + b"]" * 5000, 200)


def test_the_envelope_is_found_without_parsing():
    body = json.dumps(review(pod(namespace="shop"), uid="abc-1")).encode()
    assert (find_uid(body), find_namespace(body)) == ("abc-1", "shop")
    assert (find_uid(b"{"), find_namespace(b"{")) == ("", "")


def test_a_requester_cannot_have_a_review_counted_against_another_namespace():
    assert find_namespace(b'{"operation":"CREATE","object":{"subjects":[{"namespace":"victim"}]}}') == ""
    assert find_namespace(b'{"name":"%b","namespace":"shop","operation":"CREATE"}' % (b"x" * 5000)) == "(unknown)"


@given(st.sampled_from(["uid", "kind", "resource", "operation", "namespace", "subResource", "userInfo"]), JSON)
def test_any_envelope_is_read_or_called_malformed(field, value):
    sent = review(pod())
    sent["request"][field] = value
    try:
        assert all(type(part) is str for part in read_request(json.dumps(sent).encode(), 200).key)
    except MalformedRequest as error:
        assert "request" in str(error)


@given(st.text())
def test_the_ready_made_admission_is_the_general_one(uid):
    assert plain_admission(uid) == answer(uid, True)
    assert json.loads(plain_admission(uid))["response"] == {"uid": uid, "allowed": True}


def test_a_denial_carries_no_patch():
    response = json.loads(answer("u", False, "no", patch=[{"op": "remove", "path": "/a"}]))["response"]
    assert response == {"uid": "u", "allowed": False, "status": {"status": "Failure", "message": "no", "code": 400}}


def test_warnings_become_single_distinct_lines():
    assert deliverable_warnings(["a\n\tb", "a b", " ", "red\x1b[31m"]) == ["a b", "red\ufffd[31m"]


def test_warnings_past_the_total_say_how_many_are_missing():
    delivered = deliverable_warnings(f"{number} {'x' * 500}" for number in range(40))
    assert sum(map(len, delivered)) <= 4096
    assert delivered[0].startswith("0 x") and delivered[0].endswith("...")
    assert delivered[-1] == f"and {41 - len(delivered)} more warnings"


@pytest.mark.parametrize(
    ("query", "budget"),
    [
        ("", 7),
        ("?timeout=10s", 8.9),
        ("?a=b&timeout=1s", 0.5),
        ("?timeout=1h", 28.9),
        ("?timeout=soon", 7),
        ("?timeout=-1s", 7),
    ],
)
def test_the_deadline_leaves_room_for_the_api_servers_rounding(query, budget):
    router = Router(7, has_upstream=False, reviews_policies=False)
    assert router.find(f"/validate{query}").budget == pytest.approx(budget)


def test_the_rest_of_the_path_is_a_lane_or_the_upstreams():
    alone = Router(7, has_upstream=False, reviews_policies=False)
    fronting = Router(7, has_upstream=True, reviews_policies=False)
    assert alone.find("/mutate/fail").lane is not None
    assert [alone.find(path) for path in ("/mutate/inject", "/validated", "/policies", "/")] == [None] * 4
    assert (fronting.find("/mutate/fail").lane, fronting.find("/mutate/fail").rest) == (None, "/fail")


@pytest.mark.parametrize("operation", [{"path": "/a", "value": ["x" * 2**20] * 16}, {"path": "/" + "x" * 2**24}])
def test_a_patch_that_is_too_large_to_write_is_refused_before_it_is_written(operation):
    claim = ReviewClaim(ReviewMemory(MemoryBudget(), max_buffered=1, max_values=1))
    with patch("orjson.dumps", side_effect=AssertionError), pytest.raises(LimitExceeded):
        answer("uid", True, patch=[{"op": "add", **operation}] * 100, claim=claim)
