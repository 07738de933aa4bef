"""One expression gives the requester's text and the author's. Only the author's wildcards work in the result."""

import pytest

from proxy.documents.fields import Field
from proxy.lang.template.variables import Names
from proxy.policy.classic.images.requesters_patterns import compile_pattern_test
from tests.support.engine import Engine, thing
from tests.support.reviews import policy
from tests.support.scopes import lone_scope
from tests.support.writes import Writes, stored

GIVEN = "request.object.spec.given"


def variable(name, **fields):
    return {"name": name, "variable": fields}


CONTEXT = [
    variable("settings", value={"fallback": "team-*", "none": "", "encoded": "dGVhbS0q"}),
    variable("either", jmesPath=f"{GIVEN} || settings.fallback"),
    variable("defaulted", jmesPath=GIVEN, default="team-*"),
    variable("defaultedValue", value="{{ " + GIVEN + " }}", default="{{ settings.fallback }}"),
    variable("requestersDefault", jmesPath="settings.absent", default="{{ " + GIVEN + " || 'team-*' }}"),
    variable("selected", value="{{ request.object.spec }}", jmesPath="given || 'team-*'"),
    variable("filled", value="{{ settings }}", jmesPath="'{{ " + GIVEN + " || '' }}' || fallback"),
    variable("both", value={"theirs": "{{ " + GIVEN + " || '' }}", "ours": "team-*"}),
    variable("again", jmesPath="to_lower(either)"),
]
FALLING_BACK = [
    f"{GIVEN} || 'team-*'",
    f"{GIVEN} || settings.fallback",
    f"settings.none || {GIVEN} || settings.fallback",
    f"not_null({GIVEN}, settings.fallback)",
    f"{GIVEN} && {GIVEN} || 'team-*'",
    f"[{GIVEN}, 'team-*'][] | [0]",
    "request.object.spec | given || 'team-*'",
    "request.object.[spec][].[given || 'team-*'][] | [0]",
    "merge({given: settings.fallback}, request.object.spec).given",
    f"split({GIVEN} || 'team-*|other-*', '|')[0]",
    f"base64_decode({GIVEN} && base64_encode({GIVEN}) || settings.encoded)",
    "'{{ " + GIVEN + " || '' }}' || 'team-*'",
    "request.object.spec.{{ 'given' }} || 'team-*'",
    "{{ 'either' }}",
    "both.theirs || both.ours",
    *("either", "defaulted", "defaultedValue", "requestersDefault", "selected", "filled", "again"),
]


def admits(validate, **spec):
    rule = policy(kinds=["Thing"], context=CONTEXT, validate=validate)
    return {"pass": True, "fail": False}[Engine(rule).status(thing(spec))]


def unless(operator, value, key="{{ request.object.spec.found }}"):
    return {"deny": {"conditions": [{"key": key, "operator": operator, "value": value}]}}


def fitting(value):
    return {"pattern": {"spec": {"found": value}}}


CHECKS = {
    "NotEquals": lambda value: unless("NotEquals", value),
    "AnyNotIn": lambda value: unless("AnyNotIn", ["fixed", value]),
    "pattern": fitting,
}


@pytest.mark.parametrize("check", CHECKS)
@pytest.mark.parametrize("expression", FALLING_BACK)
def test_a_fallback_is_a_pattern_and_the_requesters_text_is_not(check, expression):
    engine = Engine(policy(kinds=["Thing"], context=CONTEXT, validate=CHECKS[check]("{{ " + expression + " }}")))

    def status(**spec):
        return engine.status(thing({"unrelated": "*", **spec}))

    assert [status(given=given, found="team-7") for given in ("*", "team-*", "tea?-7")] == ["fail"] * 3
    assert status(given="*", found="*") == status(given="own", found="own") == status(found="team-7") == "pass"
    assert status(found="other") == "fail"


@pytest.mark.parametrize("check", CHECKS)
@pytest.mark.parametrize(
    "expression",
    [
        f"[{GIVEN}][?@ != '?'] | [0]",
        f"replace_all({GIVEN}, '**', '')",
        f"regex_replace_all('^x*', {GIVEN}, '')",
        f"split({GIVEN}, '?')[0]",
        f"trim_prefix({GIVEN}, settings.fallback)",
        f"settings.fallback && {GIVEN}",
        "to_lower('{{ " + GIVEN + " }}')",
    ],
)
def test_what_only_selects_the_requesters_text_does_not_make_it_the_authors(check, expression):
    validate = CHECKS[check]("{{ " + expression + " }}")
    assert not admits(validate, given="*", found="team-7")
    assert admits(validate, given="team-7", found="team-7")


@pytest.mark.parametrize("check", CHECKS)
@pytest.mark.parametrize("expression", [f"join('', [{GIVEN}, '-*'])", "'{{ " + GIVEN + " }}-*'"])
def test_the_authors_wildcard_works_when_joined_to_plain_text(check, expression):
    validate = CHECKS[check]("{{ " + expression + " }}")
    assert admits(validate, given="team", found="team-7")
    assert not admits(validate, given="*", found="team-7")


@pytest.mark.parametrize("check", CHECKS)
@pytest.mark.parametrize(
    "expression", ["both.ours", f"settings.fallback || {GIVEN}", f"lookup({{\"*\": 'team-*'}}, {GIVEN})"]
)
def test_a_wildcard_that_does_not_reach_the_result_voids_nothing(check, expression):
    assert admits(CHECKS[check]("{{ " + expression + " }}"), given="*", found="team-7")


@pytest.mark.parametrize("check", CHECKS)
@pytest.mark.parametrize(
    ("expression", "given"),
    [
        (f"base64_decode({GIVEN} || settings.encoded)", "Kg=="),
        ("base64_decode('{{ " + GIVEN + " }}' || settings.encoded)", "Kg=="),
        (f"parse_json({GIVEN} || '\"team-*\"')", '"\\u002a"'),
        ("`{{ " + GIVEN + " }}` || 'team-*'", '"\\u002a"'),
        (f"max([{GIVEN}, 'team-*'])", "team-?"),
        (f"[{GIVEN}, 'team-*'][?contains(@, '*')] | [-1] && {GIVEN} || 'x*'", "*"),
        ("{{ " + GIVEN + " }}", "'*'"),
    ],
)
def test_a_wildcard_cannot_be_smuggled_in(check, expression, given):
    assert not admits(CHECKS[check]("{{ " + expression + " }}"), given=given, found="team-7")


def test_nor_in_a_list_that_is_written_as_text():
    validate = unless("AnyNotIn", "{{ " + GIVEN + " || '[\"team-*\"]' }}")
    assert not admits(validate, given='["\\u002a"]', found=["other"])
    assert admits(validate, found=["team-7"])


@pytest.mark.parametrize("check", [fitting, lambda value: unless("AnyNotIn", value)])
def test_ranges_are_told_apart_too(check):
    validate = check("{{ " + GIVEN + " || '1-5' }}")
    assert admits(validate, found=3)
    assert not admits(validate, given="1-5", found=3)


def test_operators_and_anchors_are_told_apart_too():
    validate = fitting("{{ " + GIVEN + " || '>5' }}")
    assert admits(validate, found=7)
    assert not admits(validate, given=">5", found=7)
    validate = fitting("{{ " + GIVEN + " || {\"=(a)\": 'b'} }}")
    assert admits(validate, found={"c": "d"})
    assert not admits(validate, given={"=(a)": "b"}, found={"c": "d"})


def test_the_requesters_key_matches_no_other_label():
    engine = Engine(policy(kinds=["Thing"], validate={"pattern": {"metadata": {"labels": "{{ " + GIVEN + " }}"}}}))
    assert engine.status(thing({"given": {"*": "web"}}, labels={"app": "web"})) == "fail"
    assert engine.status(thing({"given": {"app": "web"}}, labels={"app": "web"})) == "pass"


@pytest.mark.parametrize("value", ["team-* | {{ " + GIVEN + " }}", "{{ join(' | ', ['team-*', " + GIVEN + "]) }}"])
def test_the_requester_cannot_void_the_condition_of_a_pattern(value):
    assert not admits({"pattern": {"spec": {"(found)": value, "safe": True}}}, given="*", found="team-7", safe=False)


def test_plain_text_does_not_escape_not_in():
    assert not admits(unless("NotIn", "{{ either }}"), given="own", found="other")
    assert admits(unless("NotIn", "{{ either }}"), given="own", found="own")


def test_a_mixed_key_is_no_pattern():
    assert not admits(unless("AnyNotIn", "{{ request.object.spec.found }}", "{{ either }}"), given="*", found=["a"])


@pytest.mark.parametrize("check", CHECKS)
@pytest.mark.parametrize("value", ["{{ element }}", "{{ copy }}"])
@pytest.mark.parametrize(
    "items", [f"[{GIVEN}, settings.fallback][]", "{{ [" + GIVEN + ", 'team-*'][] }}", f"{GIVEN} || 'team-*'"]
)
def test_each_element_has_its_own_author(check, value, items):
    context = [variable("copy", jmesPath="element")]
    loop = {"list": items, "elementScope": False, "context": context, **CHECKS[check](value)}
    assert admits({"foreach": [loop]}, found="team-7")
    assert admits({"foreach": [loop]}, given=["team-7"], found="team-7")
    assert not admits({"foreach": [loop]}, given=["team-7", "team-*"], found="team-7")


@pytest.mark.parametrize(("given", "expected"), [("*", "fail"), ("team", "pass")])
def test_the_filter_of_a_lookup_may_be_filled_by_the_requester(given, expected):
    call = {"urlPath": "/api/v1/namespaces/shared", "jmesPath": "absent || '{{ " + GIVEN + " }}-*'"}
    rule = policy(kinds=["Thing"], context=[{"name": "hosts", "apiCall": call}], validate=fitting("{{ hosts }}"))
    engine = Engine(rule, host=Writes(rule, stored=[stored("Namespace", "shared")]).host)
    assert engine.status(thing({"given": given, "found": "team-7"})) == expected


def test_an_inner_loop_is_judged_anew_for_each_outer_element():
    inner = {"list": "element.hosts || ['*']", **unless("NotEquals", "{{ element }}")}
    validate = {"foreach": [{"list": GIVEN, "foreach": [inner]}]}
    assert admits(validate, given=[{}, {}], found="team-7")
    assert not admits(validate, given=[{}, {"hosts": ["*"]}], found="team-7")


@pytest.mark.parametrize("given", ["é" * 100_000, {"é" * 100_000: 1}], ids=["text", "key"])
def test_masking_a_long_text_keeps_to_the_deadline(given):
    rule = policy(kinds=["Thing"], validate=unless("NotEquals", "{{ " + GIVEN + " || 'team-*' }}"))
    engine = Engine(rule, rule_timeout=1e-9)
    assert engine.status(thing({"given": "short", "found": "a"})) == "fail"
    assert engine.outcome(thing({"given": given, "found": "a"})).timed_out


def test_entries_that_read_each_other_twice_do_not_double_the_work():
    context = [variable("v0", jmesPath=f"{GIVEN} || 'team-*'")]
    context += [variable(f"v{n + 1}", jmesPath=f"v{n} || '{{{{ v{n} }}}}'") for n in range(30)]
    engine = Engine(policy(kinds=["Thing"], context=context, validate=unless("NotEquals", "{{ v30 }}")))
    assert engine.status(thing({"given": "*", "found": "team-7"})) == "fail"
    assert engine.status(thing({"found": "team-7"})) == "pass"


@pytest.mark.parametrize(("second", "expected"), [("b", False), ("(.+)", True)])
def test_each_input_of_a_signers_regular_expression_is_looked_at(second, expected):
    expression = "{{ join('', [request.first, request.second, '{{ `1` }}.*']) }}"
    test = compile_pattern_test(Field({"keyless": {"subjectRegExp": expression}}), Names())
    scope = lone_scope()
    scope.replace_request_value({"first": "a", "second": second})
    assert test(scope) is expected
