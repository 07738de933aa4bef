import io
import sys

import pytest

from proxy.cli.main import main


@pytest.fixture
def jp(monkeypatch, capsys, tmp_path):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "pod.yaml").write_text("kind: List\nitems: [{name: web, ports: [80]}]\n")

    def run(*arguments, stdin=b""):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin)))
        return main(["jp", *arguments]), *capsys.readouterr()

    return run


def test_each_expression_is_printed_with_its_result(jp):
    expected = '# kind\n"List"\n# items[0]\n{\n  "name": "web",\n  "ports": [\n    80\n  ]\n}\n'
    assert jp("query", "kind", "-i", "pod.yaml", "items[0]") == (0, expected, "")


def test_compact_and_unquoted(jp):
    assert jp("query", "-cu", "-i", "pod.yaml", "kind", "items[].ports")[1] == "# kind\nList\n# items[].ports\n[[80]]\n"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_the_input_or_the_expression_comes_from_standard_input(jp, encoding):
    assert jp("query", "-u", "a", stdin='{"a": "\\ud83d\\ude00"}'.encode(encoding))[1] == "# a\n😀\n"
    assert jp("query", "-u", "-i", "pod.yaml", stdin="kind".encode(encoding))[1] == "# kind\nList\n"


def test_expressions_from_files(jp, tmp_path):
    (tmp_path / "q").write_text("kind")
    assert jp("query", "-i", "pod.yaml", "-q", "q,q", "-q", "q")[1] == '# kind\n"List"\n' * 3


@pytest.mark.parametrize(
    ("arguments", "stdin", "cause"),
    [
        (["query"], b"", "give an expression or an input file"),
        (["query", "a.b"], b"a: {}", 'Unknown key "b" in path'),
        (["query", "a.["], b"", "failed to compile JMESPath"),
        (["query", "a"], b"a: 1\nb: [", "standard input:"),
        (["query", "a"], b"\xc3(", "not UTF-8"),
        (["query", "a", "-i", "pod.yml"], b"", 'did you mean "pod.yaml"'),
        (["query", " | ".join(["[@]"] * 2000)], b"1", "limit of 256 levels"),
        (["function", "splt"], b"", 'did you mean "split"'),
    ],
    ids=range(8),
)
def test_errors_name_their_cause(jp, arguments, stdin, cause):
    status, output, errors = jp(*arguments, stdin=stdin)
    assert (status, output) == (1, "")
    assert cause in errors


def test_functions_are_described(jp):
    assert jp("function", "split")[1].startswith("Name: split\n  Signature: split(string, string) array\n")
    assert jp("function")[1].count("Name: ") == 76
