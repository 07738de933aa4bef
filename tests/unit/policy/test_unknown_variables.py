"""A name that nothing defines is refused at load, and what Kyverno runs still loads."""

from pathlib import Path

import pytest

from tests.support import cel
from tests.support.engine import load, problems_of
from tests.support.offline import command, counts, exception, pod, policy, rule, says, write

CASE = Path(__file__).parents[2] / "conformance" / "refused" / "unknown-variable.yaml"
TYPO = "{{ reqest.name }}"
NEAR = 'unknown variable "reqest"; did you mean "request"?'


def when(key):
    return {"all": [{"key": key, "operator": "Equals", "value": "a"}]}


def denies(key, **more):
    return {"validate": {"deny": {"conditions": when(key)}}, **more}


def variable(name, path="request.name", **more):
    return {"name": name, "variable": {"jmesPath": path, **more}}


def loop(key, **more):
    return {"list": "request.object.spec.containers", "deny": {"conditions": when(key)}, **more}


def problems(*bodies):
    return problems_of(policy("p", *(rule(f"r{index}", **body) for index, body in enumerate(bodies))))


def test_check_names_the_place_and_the_near_spelling():
    done = command("check", CASE)
    assert done.status == 1
    assert "unknown-variable.yaml:17: " in done.out
    assert NEAR in done.out


@pytest.mark.parametrize(
    "body",
    [
        {"validate": {"message": TYPO, "deny": {}}},
        {"validate": {"pattern": {"metadata": {"name": TYPO}}}},
        {"validate": {"pattern": {"metadata": {"labels": {TYPO: "a"}}}}},
        {"validate": {"anyPattern": [{"a": 1}, {"a": f"x-{TYPO}"}]}},
        {"validate": {"deny": {"conditions": [{"key": "a", "operator": "AnyIn", "value": [TYPO]}]}}},
        {"validate": {"deny": {"conditions": [{"key": "a", "operator": "Equals", "value": "a", "message": TYPO}]}}},
        {"validate": {"foreach": [loop("a", list="reqest.object.spec.containers")]}},
        {"validate": {"foreach": [loop("a", preconditions=when(TYPO))]}},
        {"mutate": {"patchStrategicMerge": {"metadata": {"labels": {"a": TYPO}}}}},
        {"mutate": {"patchesJson6902": f"- {{op: add, path: /a, value: '{TYPO}' }}"}},
        denies("a", preconditions=when(TYPO)),
        denies("a", context=[variable("v", "reqest.name")]),
        denies("a", context=[variable("v", "reqest.name", default="a")]),
        denies("a", context=[variable("v", default=TYPO)]),
        denies("a", context=[{"name": "v", "apiCall": {"urlPath": f"/api/v1/namespaces/{TYPO}"}}]),
        denies("a", context=[{"name": "v", "apiCall": {"urlPath": "/api/v1/pods", "jmesPath": f"a[?b=='{TYPO}']"}}]),
        denies("a", context=[{"name": "v", "configMap": {"name": TYPO}}]),
        denies("{{ reqest.name || 'a' }}"),
        denies("{{ request.name || reqest.name }}"),
        denies("{{ request.name || reqest }}"),
        denies("{{ length(reqest.object.spec.containers[?name == 'a']) }}"),
        denies("{{ reqest.object | keys(@) }}"),
        denies("{{ [request.name, reqest.name] }}"),
        denies("{{ reqest.object.metadata.labels.{{ request.name }} }}"),
        denies("{{ reqest.object.spec.containers[{{ request.name }}] || `{{ request.name }}` }}"),
    ],
)
def test_a_misspelt_name_is_refused_wherever_it_stands(body):
    (problem,) = problems(body)
    assert NEAR in problem


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (denies("{{ limts.cpu }}", context=[variable("limits")]), 'did you mean "limits"?'),
        (denies("{{ element.name || '' }}"), "only inside a foreach"),
        ({"validate": {"foreach": [loop("a", list="element.ports")]}}, "only inside a foreach"),
        ({"validate": {"foreach": [loop("{{ element1.name }}")]}}, "too few foreach loops"),
        (denies("{{ target.metadata.name }}"), 'unknown variable "target"'),
        (denies("a", context=[variable("early", "late"), variable("late")]), "seen only after it"),
        (denies("{{ request.dryRun == true }}"), "write the literal as `true`"),
    ],
)
def test_the_refusal_says_why(body, message):
    (problem,) = problems(body)
    assert message in problem


@pytest.mark.parametrize(
    "body",
    [
        denies("{{ request.object.spec.containers[?name == 'a'].image | [0] }}"),
        denies("{{ request.object | spec.nodeName || metadata }}"),
        denies("{{ sort_by(request.object.spec.containers, &name)[].{n: name, i: image} }}"),
        denies("{{ [serviceAccountName, serviceAccountNamespace, images.containers] }}"),
        denies("{{ request.oldObject == null }}"),
        denies('{{ request.name || "" }}'),
        denies("{{ request.dryRun || false }}"),
        denies("{{ limits{{ request.name }}.cpu }}"),
        denies("{{ {{ request.name }} }}"),
        denies("\\{{ .Values.name }}"),
        denies("a", context=[variable("v", "inner", value={"inner": 1})]),
        denies("a", context=[variable("early", "late", default="a"), variable("late")]),
        {"validate": {"message": "{{ own }}", "foreach": [loop("{{ own }}", context=[variable("own")]), loop("a")]}},
    ],
)
def test_what_can_work_loads(body):
    assert problems(body) == []


def test_an_entry_of_another_rule_can_only_be_tested_for():
    owner = denies("a", context=[variable("own")])
    assert problems(owner, denies("{{ to_string(own) }}")) == []
    assert "in its own rule" in problems(owner, denies("{{ own }}"))[0]


def test_a_name_that_is_given_offline_is_defined(tmp_path):
    files = write(tmp_path / "p.yaml", policy("p", says("{{ site.name }}"))), write(tmp_path / "r.yaml", pod("a"))
    values = {"policies": [{"name": "p", "rules": [{"name": "says", "values": {"site.name": "north"}}]}]}
    for flags in (("--set", "site.name=north"), ("-f", write(tmp_path / "v.yaml", values))):
        done = command("apply", files[0], "-r", files[1], *flags)
        assert ("north" in done.out, done.last_line) == (True, counts(fail=1))
    assert 'did you mean "sites"?' in command("apply", files[0], "-r", files[1], "--set", "sites.name=north").err
    row = {"policy": "p", "rule": "says", "kind": "Pod", "resources": ["a"], "result": "fail"}
    suite = {"policies": ["p.yaml"], "resources": ["r.yaml"], "results": [row]}
    for more, status in (({"variables": "v.yaml"}, 0), ({}, 1)):
        write(tmp_path / "kyverno-test.yaml", suite | more)
        assert command("test", tmp_path).status == status


def excusing(key):
    document = exception("p", "r", "a")
    document["spec"]["conditions"] = when(key)
    return document


def test_an_exception_is_checked_against_the_context_of_its_policy():
    excused = policy("p", rule("r", **denies("a", context=[variable("requests")])))
    assert problems_of(excusing("{{ requests.name }}")) == problems_of(excused, excusing("{{ requests.name }}")) == []
    bundle = load(excusing("{{ limits.name || 'a' }}"), excused)
    assert 'unknown variable "limits"' in str(*bundle.findings)
    assert bundle.exceptions == []


def test_an_exception_alone_cannot_misspell_the_request():
    (problem,) = problems_of(excusing("{{ reqest.object.kind }}"))
    assert NEAR in problem


@pytest.mark.parametrize(
    ("document", "near"),
    [
        (cel.validating("objct.kind == 'Pod'"), "object"),
        (cel.validating("variables.limts > 1", variables=cel.named(limits="1")), "variables.limits"),
        (cel.validating("has(variables.limts)", variables=cel.named(limits="1")), "variables.limits"),
        (cel.validating("variables.?limts.orValue(1) > 1", variables=cel.named(limits="1")), "variables.limits"),
        (cel.validating("true", variables=cel.named(limits="1", twice="variables.limts * 2")), "variables.limits"),
        (cel.validating("true", matchConditions=cel.named(it="reqest.name == 'a'")), "request"),
        (cel.saying("reqest.name"), "request"),
        (cel.mutating("Object{metadata: Object.metadata{name: reqest.name}}"), "request"),
        (cel.exception("objct.kind == 'Pod'"), "object"),
    ],
)
def test_cel_refuses_unknown_names_too(document, near):
    (problem,) = problems_of(document)
    assert f'did you mean "{near}"?' in problem


@pytest.mark.parametrize(
    ("path", "meant"), [("objct.spec.a", "object"), ("userinfo.username || ''", "userInfo"), ("oldobject", "oldObject")]
)
def test_a_misspelt_member_of_the_request_is_refused(path, meant):
    [problem] = problems(denies(f"{{{{ request.{path} }}}}"))
    assert f'did you mean "{meant}"?' in problem
