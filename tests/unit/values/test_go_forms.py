import json
from datetime import timedelta, timezone
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from proxy.values.go.format import format_float, go_json, go_sprint
from proxy.values.go.regex import compile_regex, regex_test
from proxy.values.go.time import parse_time
from proxy.values.kubernetes.image import parse_image
from proxy.values.semver import parse_range, parse_version

DIGEST = "sha256:" + "0" * 64


def test_json():
    assert go_json({"b": [1.0, 1e-7, 1e20, 1e21, None], "a": "<&é"}) == (
        '{"a":"\\u003c\\u0026é","b":[1,1e-7,100000000000000000000,1e+21,null]}'
    )


def test_sprint():
    assert (
        go_sprint({"b": [1.5, 1234567.0, 1e-5, 1234567, None], "a": True})
        == "map[a:true b:[1.5 1.234567e+06 1e-05 1234567 <nil>]]"
    )


@given(st.floats(allow_nan=False, allow_infinity=False))
def test_floats_read_back(number):
    assert float(format_float(number)) == float(go_sprint(number)) == float(json.loads(go_json(number))) == number
    assert "e" not in format_float(number)


@given(st.datetimes(), st.integers(-1439, 1439).filter(bool))
def test_times_read_back(moment, minutes):
    moment = moment.replace(microsecond=0, tzinfo=timezone(timedelta(minutes=minutes)))
    time = parse_time(moment.isoformat())
    assert (str(time), time.nanos) == (moment.isoformat(), int(moment.timestamp()) * 10**9)


@pytest.mark.parametrize(
    "text", ["2021-02-29T00:00:00Z", "2021-01-02T24:00:00Z", "2021-01-02", "2021-01-02T00:00:00Zx"]
)
def test_not_a_time(text):
    assert parse_time(text) is None


@pytest.mark.parametrize(
    ("text", "parts"),
    [
        ("nginx", ("docker.io", "nginx", "nginx", "latest", "", "docker.io/nginx:latest")),
        ("team/web:1", ("docker.io", "team/web", "web", "1", "", "docker.io/team/web:1")),
        ("localhost/web", ("localhost", "web", "web", "latest", "", "localhost/web:latest")),
        (f"r.example:5000/a/b:1@{DIGEST}", ("r.example:5000", "a/b", "b", "1", DIGEST, f"r.example:5000/a/b@{DIGEST}")),
    ],
)
def test_image(text, parts):
    assert parse_image(text)[:6] == parts


@pytest.mark.parametrize("text", ["", "Nginx", "a:", "a b", "a\n", "a@sha256:ab", "a" * 256, "a" * 10**6], ids=range(8))
def test_not_an_image(text):
    with pytest.raises(ValueError):
        parse_image(text)


def test_versions_sort_by_precedence():
    texts = ["1.0.0-2", "1.0.0-10", "1.0.0-a", "1.0.0-a.1", "1.0.0-b", "1.0.0+build", "1.2.0", "1.10.0"]
    assert all(lower < higher for lower, higher in pairwise(map(parse_version, texts)))
    assert not any(map(parse_version, ["v1.0.0", "1.0", "01.0.0", "1.0.0-01", "1.0.٣"]))


@pytest.mark.parametrize(
    ("text", "inside", "outside"),
    [(">= 1.2.0 <2.0.0", "1.2.0", "2.0.0"), ("1.x.x || 3.0.0", "1.9.0", "2.0.0"), ("!=1.2.x", "1.3.0", "1.2.5")],
)
def test_range(text, inside, outside):
    test = parse_range(text)
    assert (test(parse_version(inside)), test(parse_version(outside))) == (True, False)


def test_regular_expressions_are_linear_and_fail_quietly(capfd):
    assert not regex_test("^(a+)+$")("a" * 100_000 + "b")
    assert regex_test("^.$")("é")
    with pytest.raises(ValueError, match="perl operator"):
        compile_regex("(?=a)")
    assert capfd.readouterr().err == ""
