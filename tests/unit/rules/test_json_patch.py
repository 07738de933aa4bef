import copy
import json
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from proxy.model.errors import EvaluationError
from proxy.rules.patch.json_patch import FailedTest, apply_patch, diff, same

KEYS = st.sampled_from(["name", "a", "b", "0", "-", "", "x/y", "~", "~1"])
VALUES = st.recursive(
    st.sampled_from([None, True, False, 0, 1, 1.5, "", "a", "1"]),
    lambda inner: st.lists(inner, max_size=5) | st.dictionaries(KEYS, inner, max_size=4),
    max_leaves=20,
)


def op(name, path, *value, **more):
    return {"op": name, "path": path, **({"value": value[0]} if value else {}), **more}


def text(value):
    return json.dumps(value, sort_keys=True)


@settings(max_examples=400)
@given(VALUES, VALUES)
def test_a_diff_turns_one_document_into_the_other(before, after):
    untouched = text(before)
    assert text(apply_patch(before, diff(before, after))) == text(after)
    assert text(before) == untouched
    assert diff(after, copy.deepcopy(after)) == []
    assert same(before, after) == (text(before) == text(after))


def test_true_is_not_one():
    assert diff({"a": [1, 0]}, {"a": [True, False]}) == [op("replace", "/a/0", True), op("replace", "/a/1", False)]
    assert diff(1, 1.0) == []


def test_a_diff_names_only_what_changed():
    a, b, c = ({"name": name, "image": "old"} for name in "abc")
    changed = {**b, "image": "new"}
    assert diff([a, b], [c, a, changed]) == [op("add", "/0", c), op("replace", "/2/image", "new")]
    assert diff([a, b, c], [changed]) == [op("remove", "/0"), op("replace", "/0/image", "new"), op("remove", "/1")]


def test_a_diff_does_not_enter_shared_subtrees():
    endless = []
    endless.append(endless)
    assert diff({"a": endless, "b": [endless]}, {"a": endless, "b": [endless, 1]}) == [op("add", "/b/1", 1)]


def test_what_did_not_change_is_shared():
    document = {"a": {"b": 1}, "c": {"d": []}}
    assert apply_patch(document, [op("add", "/a/x", 1)])["c"] is document["c"]
    assert apply_patch(document, [op("remove", "/a/none")], lenient=True) is document


POINTERS = st.lists(st.sampled_from(["/a", "/b", "/0", "/1", "/-", "/-1"]), min_size=1, max_size=3).map("".join)
OPERATIONS = st.fixed_dictionaries(
    {
        "op": st.sampled_from(["add", "add", "remove", "move", "copy"]),
        "path": POINTERS,
        "from": POINTERS,
        "value": VALUES,
    }
)


@given(st.lists(OPERATIONS, min_size=10, max_size=20))
def test_a_long_patch_gives_what_its_operations_give_one_by_one(operations):
    expected = document = {"a": [{"0": [1]}, []], "b": {"a": {}, "1": {"b": 2}}}
    untouched, fitting = text([document, operations]), []
    for operation in operations:
        with suppress(EvaluationError):
            expected = apply_patch(expected, [operation], lenient=True)
            fitting.append(operation)
    assert text(apply_patch(document, fitting, lenient=True)) == text(expected)
    assert text([document, operations]) == untouched


def test_values_of_operations_and_copies_are_never_edited():
    value = {"list": []}
    operations = [
        op("add", "/a", value),
        op("add", "/a/list/-", 1),
        op("copy", "/b", **{"from": "/a"}),
        op("add", "/b/list/-", 2),
        op("move", "/c", **{"from": "/a/list"}),
    ]
    assert apply_patch({}, operations) == {"a": {}, "b": {"list": [1, 2]}, "c": [1]}
    assert value == {"list": []}


@pytest.mark.parametrize(
    ("operation", "result"),
    [
        (op("add", "/x/y~1z/k", 1), {"l": [1, 2], "x": {"y/z": {"k": 1}}}),
        (op("add", "/x/-", 1), {"l": [1, 2], "x": [1]}),
        (op("add", "/x/-1/y/-1", 1), {"l": [1, 2], "x": [{"y": [1]}]}),
        (op("add", "/l/-1", 3), {"l": [1, 2, 3]}),
        (op("remove", "/l/-1"), {"l": [1]}),
        (op("remove", "/l/7"), {"l": [1, 2]}),
        (op("remove", "/x/y"), {"l": [1, 2]}),
    ],
)
def test_kyvernos_dialect(operation, result):
    assert apply_patch({"l": [1, 2]}, [operation], lenient=True) == result
    with pytest.raises(EvaluationError):
        apply_patch({"l": [1, 2]}, [operation])


def test_the_api_servers_dialect():
    operations = [op("replace", "/x", 1), op("remove", "/l/-1")]
    assert apply_patch({"l": [1, 2]}, operations, api_server=True) == {"l": [1], "x": 1}
    with pytest.raises(EvaluationError):
        apply_patch({}, [op("add", "/x/y", 1)], api_server=True)


@pytest.mark.parametrize(
    ("operation", "cause"),
    [
        ("add", "expected a map"),
        (op("append", "/a", 1), "op must be one of"),
        (op("add", "a", 1), 'starts with "/"'),
        (op("add", "/a"), "needs a value"),
        (op("replace", "/none", 1), 'no key "none"'),
        (op("add", "/l/5", 1), "out of range"),
        (op("add", "/l/x", 1), "not an index"),
        (op("add", "/s/x", 1), "leads through a string"),
        (op("move", "/l/0", **{"from": "/l"}), "into itself"),
        (op("remove", ""), "whole document"),
        (op("add", "/a" * 201, 1), "200 levels"),
        (op("add", "/new/999999999999/x", 1), "more than 1000000 values"),
    ],
)
def test_refusals_name_their_cause(operation, cause):
    with pytest.raises(EvaluationError, match=cause):
        apply_patch({"l": [1], "s": "text"}, [operation], lenient=True)


def test_copies_cannot_grow_without_bound():
    with pytest.raises(EvaluationError, match="more than 1000000 values"):
        apply_patch({"a": list(range(5000))}, [op("copy", "/a/-", **{"from": "/a"})] * 60)


def test_the_test_operation():
    assert apply_patch({"a": 1}, [op("test", "/a", 1), op("test", "/b", None)]) == {"a": 1}
    with pytest.raises(FailedTest):
        apply_patch({"a": 1}, [op("test", "/a", True)])
