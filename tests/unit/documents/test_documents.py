import json
import os
import subprocess
import tracemalloc

import pytest
from hypothesis import given
from hypothesis import strategies as st

from proxy.documents.files import (
    Document,
    DocumentLimits,
    InputError,
    dump_yaml,
    find_files,
    parse_documents,
    parse_yaml,
    read_documents,
)
from tests.tools.programs import tool

SCALARS = {
    "2024-01-02": "2024-01-02",
    "2024-01-02T03:04:05Z": "2024-01-02T03:04:05Z",
    "2024-13-45": "2024-13-45",
    "1:30": "1:30",
    "0o644": 420,
    "0644": 420,
    "-0644": -420,
    "089": 89,
    "0x1F": 31,
    "0b101": 5,
    "1_000": 1000,
    "+12": 12,
    "1e3": 1000,
    "1.0e3": 1000,
    "-.5": -0.5,
    "1.0": 1,
    "1.": 1,
    "1.2.3": "1.2.3",
    "1e999": "1e999",
    "100m": "100m",
    "0x": "0x",
    "9223372036854775807": 9223372036854775807,
    "123456789012345678901234567890": 1.2345678901234568e29,
    "y": True,
    "N": False,
    "on": True,
    "tRUE": "tRUE",
    "~": None,
    "=": "=",
    "<<": "<<",
    "'12'": "12",
    "!foo bar": "bar",
    "!!str 12": "12",
    '!!int "12"': 12,
    "!!binary aGk=": "hi",
    "!!set {a, b}": {"a": None, "b": None},
    "{1: a, on: b, 1.5: c}": {"1": "a", "true": "b", "1.5": "c"},
    "{a: 1, a: 2}": {"a": 2},
    "[&x {a: 1}, {a: 2, <<: *x}, {<<: *x, a: 2}]": [{"a": 1}, {"a": 1}, {"a": 2}],
    "{<<: [{a: 1}, {a: 2, b: 2}]}": {"a": 1, "b": 2},
    "[&x 1, &x 2, *x]": [1, 2, 2],
}


def values(data, limits=None):
    data = data.encode() if isinstance(data, str) else data
    return [document.value for document in parse_documents(data, "in.yaml", limits or DocumentLimits())]


def same(left, right):
    return json.dumps(left, sort_keys=True) == json.dumps(right, sort_keys=True)


@pytest.mark.parametrize(("text", "value"), SCALARS.items())
def test_scalar_types(text, value):
    assert same(parse_yaml(f"key: {text}"), {"key": value})


def test_kubectl_gives_the_same_types():
    text = "apiVersion: example.com/v1\nkind: Sample\nmetadata: {name: a}\nspec:\n" + "".join(
        f"- {each}\n" for each in SCALARS
    )
    command = [tool("kubectl"), "label", "--local", "-f", "-", "a=b", "-o", "json", "--kubeconfig", os.devnull]
    theirs = json.loads(subprocess.run(command, input=text, capture_output=True, text=True, check=True).stdout)
    assert same(parse_yaml(text)["spec"], theirs["spec"])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a: 1\nb: .inf", "in.yaml:2: .inf is not a number"),
        ("a: 1\nnull: 2", "in.yaml:2: a key cannot be null"),
        ("a: &x [*x]", r"in.yaml:1: \*x names no finished anchor"),
        ("a: &x 1\n---\nb: *x", r"in.yaml:3: \*x names no finished anchor"),
        ("a:\n  b: {{ c }}", "in.yaml:2: .* needs quotes"),
        ("a: !!int x", "does not fit its tag"),
        ("a: !!binary a", "in.yaml:1"),
        ("a: {<<: 1}", "<< takes a map"),
        ("a: 1\n b: 2", "in.yaml:2: not valid YAML"),
        (b"a: \xff", "in.yaml: not text"),
        ('{"a": NaN}', "not a number"),
        ('{"a": "\\ud83d"}', "not valid JSON"),
        ('{"a": 1}\n{"a": 2}\n{"a": }', "in.yaml:3: not valid JSON"),
    ],
)
def test_errors_name_the_line_and_the_cause(text, message):
    with pytest.raises(InputError, match=message):
        values(text)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_files_as_people_save_them(encoding, newline):
    text = "# Source: chart\n---\n# nothing\n---\na: é\nb: |\n  x\n  y\n---\n".replace("\n", newline)
    assert values(text.encode(encoding)) == [{"a": "é", "b": "x\ny\n"}]
    assert values(f'{{{newline}\t"a": "é"{newline}}}'.encode(encoding)) == [{"a": "é"}]


def test_json_objects_may_follow_each_other():
    assert same(values('{"a": 1.0}\n{"b": "\\ud83d\\ude00"}{"c": 1e2}'), [{"a": 1}, {"b": "😀"}, {"c": 100}])
    assert values("{a: 1}") == values('{"a": 1}\n---\n') == [{"a": 1}]


def test_lists_give_their_items():
    text = "kind: List\nitems:\n- {kind: A}\n- {kind: List, items: [{kind: B}]}\n- {kind: List, items: null}"
    assert values(text) == [{"kind": "A"}, {"kind": "B"}]
    assert values("{apiVersion: v1, kind: PodList, items: [{}]}") == [{"apiVersion": "v1", "kind": "Pod"}]
    assert values("{kind: AllowList, spec: {}}") == [{"kind": "AllowList", "spec": {}}]


def test_a_list_that_is_read_item_by_item_keeps_its_lines():
    text = "apiVersion: v1\nitems:\n- kind: A\n- kind: B\n  items:\n  - kind: C\nkind: List\n---\nkind: D\n"
    found = [(each.value["kind"], each.line_of(["kind"])) for each in parse_documents(text.encode(), "in.yaml")]
    assert found == [("A", 3), ("B", 4), ("D", 9)]
    assert parse_yaml(text)["items"][0] == {"kind": "A"}


def test_a_document_knows_its_lines(tmp_path):
    file = tmp_path / "a.yaml"
    file.write_text("---\n---\nkind: List\nitems:\n- a: 1\n- a: 2\n  b:\n  - c\n  - d: 1\n")
    _, second = read_documents(file)
    assert second.where(("b", 1, "d")) == f"{file}:9"
    assert second.line_of(("b", 5, "absent")) == 7
    assert second.line_of() == 6
    assert Document({}, "ClusterPolicy/x").where(("spec",)) == "ClusterPolicy/x"


@pytest.mark.parametrize(("opening", "closing"), [("[", "]"), ('{"a": ', "}"), ("{a: ", "}")])
def test_nesting_limit(opening, closing):
    assert values(opening * 200 + "1" + closing * 200)
    for depth in (201, 100_000):
        with pytest.raises(InputError, match="max-depth"):
            values(opening * depth + "1" + closing * depth)


def test_aliases_count_towards_nesting():
    text = "a: &x [[1]]\nb: [[*x]]"
    assert values(text, DocumentLimits(max_depth=5))
    with pytest.raises(InputError, match="max-depth"):
        values(text, DocumentLimits(max_depth=4))


def test_alias_growth_limit():
    def doubled(times):
        return "k0: &k0 [lol, lol]\n" + "".join(f"k{n + 1}: &k{n + 1} [*k{n}, *k{n}]\n" for n in range(times))

    assert values(doubled(8))
    for times in (12, 100):
        with pytest.raises(InputError, match="max-alias-growth"):
            values(doubled(times))


@pytest.mark.parametrize(("head", "mark", "tail"), [("", "--- ", ""), ("apiVersion: v1\nitems:\n", "- ", "kind: List")])
def test_memory_does_not_grow_with_the_number_of_objects(tmp_path, head, mark, tail):
    def peak(count):
        file = tmp_path / "many.yaml"
        file.write_text(head + "".join(f"{mark}{{kind: A, name: n{n}, uid: u{n}}}\n" for n in range(count)) + tail)
        tracemalloc.start()
        try:
            assert sum(1 for _ in read_documents(file)) == count
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(9000) < 1.5 * peak(3000)


def test_a_mounted_volume_gives_each_file_once(tmp_path):
    (tmp_path / "..2027_01_01").mkdir()
    (tmp_path / "..2027_01_01" / "a.yaml").touch()
    (tmp_path / "..data").symlink_to("..2027_01_01")
    (tmp_path / "a.yaml").symlink_to("..data/a.yaml")
    assert find_files([tmp_path, tmp_path / "a.yaml"]) == [tmp_path / "a.yaml"]


def test_folders_are_searched_in_order_without_loops(tmp_path):
    (tmp_path / "sub").mkdir()
    (tmp_path / "sub" / "up").symlink_to(tmp_path)
    for name in ("z.json", "b.YML", "README.md", ".hidden.yaml", "sub/c.yaml"):
        (tmp_path / name).touch()
    assert [str(each.relative_to(tmp_path)) for each in find_files([tmp_path])] == ["b.YML", "sub/c.yaml", "z.json"]


def test_a_missing_file_gets_a_suggestion(tmp_path):
    (tmp_path / "policy.yaml").touch()
    with pytest.raises(InputError, match=r'no such file or directory; did you mean "policy\.yaml"'):
        find_files([tmp_path / "polcy.yaml"])


texts = st.text() | st.sampled_from([*SCALARS, ".inf", "", "null", "a\n", " a\n b"])
numbers = st.integers(-(2**63), 2**63 - 1) | st.floats(-1e9, 1e9).filter(lambda number: not number.is_integer())
trees = st.recursive(
    st.none() | st.booleans() | numbers | texts, lambda inner: st.lists(inner) | st.dictionaries(texts, inner)
)


@given(trees)
def test_what_is_written_reads_back_the_same(value):
    assert same(parse_yaml(dump_yaml(value)), value)
