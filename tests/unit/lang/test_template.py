import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.engine import Engine, problems_of, thing
from tests.support.reviews import pod, policy

SPEC = {"s": "x", "n": 1, "m": {"x": "found", "a-b": "dashed"}, "l": ["zero", "one"], "nil": None, "odd": "a-b"}


def message(text, resource=None, operation="CREATE", context=None, **request):
    rule = policy(kinds=["*"], context=context, validate={"message": text, "deny": {}})
    return Engine(rule).outcome(resource or thing(SPEC), operation, **request).message


def expand(text, **spec):
    return message(text.replace("SPEC", "request.object.spec"), thing({**SPEC, **spec}))


@pytest.mark.parametrize(
    ("text", "expanded"),
    [
        ("{{SPEC.s}}{{ SPEC.n }} {{ SPEC.nil }} {{ SPEC.l }}", 'x1 null ["zero","one"]'),
        ("{{ SPEC.{k: s} }}", '{"k":"x"}'),
        (r"\{{ SPEC.s }} \$(HOME) $(HOME)", "{{ SPEC.s }} $(HOME) $(HOME)".replace("SPEC", "request.object.spec")),
        ("{{- SPEC.s }}", "x"),
        ("{{ SPEC.m.{{ SPEC.s }} }}", "found"),
        ("{{ SPEC.m.{{ SPEC.odd }} }}", "dashed"),
        ('{{ SPEC.m."{{ SPEC.odd }}" }}', "dashed"),
        ("{{ SPEC.l[{{ SPEC.n }}] }}", "one"),
        ("{{ to_upper('<{{ SPEC.s }}>') }}", "<X>"),
        ("{{ length(`{{ SPEC.l }}`) }}", "2"),
        ("a {{ SPEC.absent }} b", "a {{ request.object.spec.absent }} b"),
        ("{{ unclosed", "{{ unclosed"),
    ],
)
def test_expansion(text, expanded):
    assert expand(text) == expanded


@given(st.text(max_size=20) | st.text("'\"`\\{}|&$() a", max_size=12))
def test_a_value_is_never_expanded_and_never_leaves_its_quotes(value):
    for text in ("<{{ SPEC.s }}>", "<{{ '{{ SPEC.s }}' }}>", '<{{ `"{{ SPEC.s }}"` }}>'):
        assert expand(text, s=value) == f"<{value}>"
    assert expand('{{ SPEC.m."k{{ SPEC.s }}" }}', s=value, m={f"k{value}": "found"}) == "found"


@pytest.mark.parametrize(
    "text", ["{{ SPEC.m.{{ SPEC.s }} }}", "{{ SPEC.l[{{ SPEC.s }}] }}", "{{ to_string(`{{ SPEC.s }}`) }}"]
)
@pytest.mark.parametrize("value", ["nope || 'injected'", "9] || ['injected'][0", '1` && `"injected"'])
def test_a_value_adds_no_syntax(text, value):
    assert "injected" not in expand(text, s=value)


def test_the_object_of_a_delete_is_the_old_one():
    assert message("{{ request.object.spec.s }}", operation="DELETE") == "x"


def test_built_in_variables():
    text = "{{ serviceAccountNamespace }}/{{ serviceAccountName }} {{ images.containers.app.[registry, path, tag] }}"
    found = message(text, pod(image="team/web"), user="system:serviceaccount:ci:deployer")
    assert found == 'ci/deployer ["docker.io","team/web","latest"]'


def variable(name, **fields):
    return {"name": name, "variable": fields}


def test_entries_see_earlier_ones_and_load_only_when_read():
    context = [
        variable("unread", jmesPath="request.object.absent"),
        variable("a", value={"k": "{{ request.object.spec.s }}"}),
        variable("a", value="{{ a }}", jmesPath="k"),
        variable("b", jmesPath="request.object.spec.nil", default="fallback"),
        variable("c", jmesPath="request.object.spec.absent", default=0),
    ]
    assert message("{{ a }} {{ b }} {{ c }}", context=context) == "x fallback 0"


def test_a_null_variable_without_a_default_is_an_error():
    deny = {"conditions": [{"key": "{{ a || 'x' }}", "operator": "Equals", "value": "x"}]}
    rule = policy(kinds=["Thing"], context=[variable("a", jmesPath="request.object.spec.nil")], validate={"deny": deny})
    assert 'variable "a" is null and has no default' in Engine(rule).outcome(thing(SPEC)).message


def test_a_bad_expression_is_refused_with_its_field():
    (problem,) = problems_of(policy(validate={"message": "{{ a.[ }}", "deny": {}}))
    assert problem.startswith("spec.rules[0].validate.message: invalid expression `a.[`")


@pytest.mark.parametrize(
    ("text", "expanded"),
    [
        ('{{ SPEC.m."{{ SPEC.s }}" }}', "VALUE found"),
        ('{{ to_lower(`"a{{ SPEC.s }}"`) }}', "aVALUE"),
        ("{{ SPEC.l[?@ == '{{ SPEC.s }}'] | length(@) }}", "1"),
        ("{{ map(&join('', [@, '/{{ SPEC.s }}']), SPEC.l) }}", '["VALUE/VALUE"]'),
    ],
)
def test_an_expression_with_placeholders_in_its_quotes_compiles_once(text, expanded, monkeypatch):
    validate = {"message": text.replace("SPEC", "request.object.spec"), "deny": {}}
    engine = Engine(policy(kinds=["*"], validate=validate))
    monkeypatch.setattr("proxy.lang.codegen.Source.build", lambda _: pytest.fail("it compiled again"))
    for value in ("one", "two.2"):
        resource = thing({"s": value, "m": {value: f"{value} found"}, "l": [value]})
        assert engine.outcome(resource).message == expanded.replace("VALUE", value)


def test_a_placeholder_for_a_field_compiles_only_for_a_value_that_is_a_path(monkeypatch):
    validate = {"message": "{{ request.object.spec.m.{{ request.object.spec.s }} }}", "deny": {}}
    engine = Engine(policy(kinds=["*"], validate=validate))
    fields = {"a": "name", "a-b": "quoted", "b": {"c": ["path"]}}
    assert engine.outcome(thing({"s": "b.c[0]", "m": fields})).message == "path"
    monkeypatch.setattr("proxy.lang.codegen.Source.build", lambda _: pytest.fail("it compiled again"))
    assert [engine.outcome(thing({"s": key, "m": fields})).message for key in ("a", "a-b")] == ["name", "quoted"]


def test_an_entry_with_placeholders_leaves_those_of_the_expression_that_reads_it():
    context = [{"name": "inner", "variable": {"jmesPath": "to_upper('{{ request.object.spec.s }}')"}}]
    assert message("{{ join('', [inner, '{{ request.object.spec.odd }}']) }}", context=context) == "Xa-b"


def test_a_placeholder_can_name_a_variable_or_a_member_of_the_request():
    assert expand('{{ "{{ SPEC.s }}".operation }}', s="request") == "CREATE"
    deleted = message('{{ request."{{ request.oldObject.spec.s }}".kind }}', thing({"s": "object"}), "DELETE")
    assert deleted == "Thing"
