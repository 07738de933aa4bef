"""The fields of a test file that stand in for services and global context, and a row's `operation`."""

import pytest

from tests.support.cel import rule_for, validating
from tests.support.offline import command, pod, policy, rule, write

URL = "https://quota.example/teams"


def run(tmp_path, document, *rows, **fields):
    write(tmp_path / "policy.yaml", document)
    write(tmp_path / "pod.yaml", pod("web"))
    results = [{"policy": document["metadata"]["name"], "resources": ["web"], **row} for row in rows]
    test = {"policies": ["policy.yaml"], "resources": ["pod.yaml"], "results": results, **fields}
    write(tmp_path / "kyverno-test.yaml", test)
    return command("test", tmp_path)


def needing_yes(**entry):
    deny = {"conditions": {"all": [{"key": "{{ found }}", "operator": "NotEquals", "value": "granted"}]}}
    return policy("asks", rule("asks", context=[{"name": "found", **entry}], validate={"deny": deny}))


def answer(word, status=200, **call):
    return {**call, "response": {"statusCode": status, "body": {"word": word}}}


@pytest.mark.parametrize(
    ("responses", "result"),
    [
        ([answer("granted", url=URL)], "pass"),
        ([answer("granted", url=URL), answer("refused", url=URL, method="get")], "fail"),
        ([answer("granted", url=URL, method="POST")], "error"),
        ([answer("granted", 503, url=URL)], "error"),
        ([answer("granted", url=f"{URL}/other")], "error"),
    ],
)
def test_a_service_call_gets_the_answer_for_its_url_and_method(tmp_path, responses, result):
    asks = needing_yes(apiCall={"service": {"url": URL}, "jmesPath": "word"})
    done = run(tmp_path, asks, {"result": result}, apiCallResponses=responses)
    assert done.status == 0, done.out


def test_an_api_call_gets_the_answer_for_its_path(tmp_path):
    asks = needing_yes(apiCall={"urlPath": "/api/v1/namespaces/{{request.namespace}}", "jmesPath": "word"})
    responses = [answer("granted", urlPath="/api/v1/namespaces/default")]
    assert run(tmp_path, asks, {"result": "pass"}, apiCallResponses=responses).status == 0


def test_an_entry_is_narrowed_by_its_field_path_and_then_projected(tmp_path):
    entry = {"name": "e", "data": {"a": {"b": [1]}}, "fieldPath": "a", "projections": [{"name": "p", "path": "b"}]}
    reads = validating("globalContext.Get('e', 'p') == [1] && globalContext.Get('e') == {'p': [1]}")
    assert run(tmp_path, reads, {"result": "pass"}, globalContextEntries=[entry]).status == 0


@pytest.mark.parametrize(
    ("fields", "complaint"),
    [
        ({"apiCallResponses": [answer("")]}, "apiCallResponses[0]: needs exactly one of url, urlPath"),
        ({"apiCallResponses": [answer("", url="ftp://a")]}, "apiCallResponses[0].url: "),
        ({"apiCallResponses": [answer("", 99, url=URL)]}, "statusCode: it must be between 100 and 599"),
        ({"apiCallResponses": [answer("", url=URL)] * 2}, "[1]: an earlier entry answers the same call"),
        ({"globalContextEntries": [{"name": "e"}]}, "needs either data"),
        ({"globalContextEntries": [{"name": "e", "resourceFiles": ["gone.yaml"]}]}, "gone.yaml: no such file"),
        ({"globalContextEntries": [{"name": "e", "data": {}, "fieldPath": "a["}]}, "[0].fieldPath: "),
    ],
)
def test_a_mistake_in_a_mock_is_named(tmp_path, fields, complaint):
    done = run(tmp_path, validating("true"), {"result": "pass"}, **fields)
    assert done.status == 1 and complaint in done.out


def test_each_row_is_judged_under_its_own_operation(tmp_path):
    keeps = validating("object != null", match={"resourceRules": [rule_for("pods", operations=["CREATE", "DELETE"])]})
    rows = {"result": "fail", "operation": "DELETE"}, {"result": "pass"}, {"result": "skip", "operation": "UPDATE"}
    assert run(tmp_path, keeps, *rows).status == 0
    assert "is not one of" in run(tmp_path, keeps, {"result": "pass", "operation": "REMOVE"}).out
