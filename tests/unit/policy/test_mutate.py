import pytest

from proxy.model.lookup import Reply
from proxy.model.scope import Runtime
from tests.support import reviews
from tests.support.engine import NO_AUTOGEN, Run, data, load, problems

FETCHED = "fetched-marker"


def mutate(rule, resource=None, *, annotations=None, context=(), operation="CREATE", host=None, **options):
    policy = reviews.policy(annotations=NO_AUTOGEN | (annotations or {}), mutate=data(rule), context=list(context))
    return Run(load(policy, **options), resource or reviews.pod(), operation, host, **options)


def patched_value(template, given):
    run = mutate({"patchesJson6902": f"- op: add\n  path: /spec/out\n  value: {template}"}, reviews.pod(given=given))
    assert run.status == "pass", run.message
    assert run.object["spec"].keys() == {"containers", "given", "out"}
    return run.object["spec"]["out"]


@pytest.mark.parametrize(
    ("template", "given", "expected"),
    [
        ("V", {"a": [1]}, {"a": [1]}),
        ("V", 5, 5),
        ("V", "5", 5),
        ("V", "text", "text"),
        ("V", '{"a": "1"}', {"a": "1"}),
        ("V", "[unclosed", "[unclosed"),
        ("V", "a: b # c", "a: b # c"),
        ("V0", 5, 50),
        ('"\\$(HOME)/$(USER)/V"', 5, "$(HOME)/$(USER)/5"),
        ("VMi", 5, "5Mi"),
        ('"V"', 5, "5"),
        ("'V'", ["a"], '["a"]'),
        ('"V"', 'a"b\\n', 'a"b\\n'),
        ("|-\n    V", "1\n2", "1\n2"),
        ("{V: [V]}", "k", {"k": ["k"]}),
        ("placeholder0x V", "k", "placeholder0x k"),
        ("V", "{{ request.uid }}", "{{ request.uid }}"),
    ],
)
def test_a_value_reads_as_it_would_in_the_text(template, given, expected):
    found = patched_value(template.replace("V", "{{ request.object.spec.given }}"), given)
    assert (found, type(found)) == (expected, type(expected))


@pytest.mark.parametrize("quote", ["", "'", '"'])
def test_a_value_cannot_add_operations(quote):
    given = f"x{quote}\n- op: add\n  path: /spec/hostNetwork\n  value: true\n- op: add\n  path: /x\n  value: {quote}"
    assert patched_value(f"{quote}{{{{ request.object.spec.given }}}}{quote}", given) == given


def test_a_label_is_a_string_even_without_quotes():
    run = mutate(
        {"patchesJson6902": "[{op: add, path: /metadata/labels/a, value: {{ request.name }}}]"}, reviews.pod("no")
    )
    assert run.object["metadata"]["labels"] == {"a": "no"}


def test_placeholders_in_paths():
    text = """[
        {"op": "add", "path": "{{ request.object.spec.place }}/x", "value": {{ request.name }}},
        {"op": "add", "path": "/metadata/labels/{{ request.object.spec.key }}", "value": "1"}
    ]"""
    run = mutate({"patchesJson6902": text}, reviews.pod(place="/spec/containers/0", key="example.com/team"))
    assert run.object["spec"]["containers"][0]["x"] == "web"
    assert run.object["metadata"]["labels"] == {"example.com/team": "1"}


@pytest.mark.parametrize("ending", ["", " | to_string(@)"])
def test_an_expression_may_give_all_the_operations(ending):
    run = mutate({"patchesJson6902": f"{{{{ [{{op: 'add', path: '/spec/x', value: request.name}}]{ending} }}}}"})
    assert run.object["spec"]["x"] == "web"


def test_statuses():
    assert mutate({"patchesJson6902": "[{op: add, path: /metadata/name, value: web}]"}).status == "skip"
    assert (
        mutate({"patchesJson6902": "[{op: add, path: /x, value: 1}]"}).message == "mutated Pod/web in namespace default"
    )
    failed = mutate({"patchesJson6902": "[{op: add, path: /x, value: 1}, {op: replace, path: /y, value: 1}]"})
    assert (failed.status, failed.object) == ("error", reviews.pod())
    assert "operation 2" in failed.message


@pytest.mark.parametrize(
    ("rule", "cause"),
    [
        ("{}", "exactly one of"),
        ("{patchStrategicMerge: {a: 1}, patchesJson6902: '[]'}", "exactly one of"),
        ("{patchStrategicMerge: {a: 1}, targets: [{kind: '*'}]}", "the kind of a target has no wildcard"),
        ("{patchStrategicMerge: {a: 1}, mutateExistingOnPolicyUpdate: true}", "it needs targets"),
        ("{foreach: [{list: a, patchStrategicMerg: {}}]}", 'did you mean "patchStrategicMerge"'),
        ("patchesJson6902: '[{op: add'", "not valid YAML"),
        ('patchesJson6902: "[]\\n---\\n[]"', "one YAML document"),
        ("patchesJson6902: 'op: add'", "expected a list of operations"),
        ("patchesJson6902: '[{op: append, path: /a}]'", "operation 1 needs an op"),
        ("patchesJson6902: '[{op: add, path: /a}]'", "needs a value"),
        ("patchesJson6902: '[{op: remove, path: a}]'", 'starts with "/"'),
        ("patchesJson6902: '[{op: add, path: /a, valeu: 1}]'", 'did you mean "value"'),
    ],
)
def test_refusals_at_load(rule, cause):
    assert cause in problems(mutate=data(rule))


def containers(*names):
    return [{"name": name, "args": ["drop", "keep", "drop"]} for name in names]


def test_nested_loops_remove_from_the_end():
    rule = """
    foreach:
    - list: request.object.spec.containers
      foreach:
      - list: element.args
        order: Descending
        preconditions: {all: [{key: '{{ element }}', operator: Equals, value: drop}]}
        patchesJson6902: '[{op: remove, path: "/spec/containers/{{ elementIndex0 }}/args/{{ elementIndex1 }}"}]'
    """
    run = mutate(rule, reviews.pod(containers=containers("a", "b")))
    assert [container["args"] for container in run.object["spec"]["containers"]] == [["keep"], ["keep"]]


def test_a_loop_of_merges_adds_in_order_and_the_next_loop_sees_it():
    rule = """
    foreach:
    - list: request.object.spec.containers
      patchStrategicMerge: {spec: {volumes: [{name: '{{ element.name }}'}]}}
    - list: request.object.spec.volumes
      patchesJson6902: '[{op: add, path: /spec/seen/-, value: "{{ element.name }}"}]'
    """
    assert mutate(rule, reviews.pod(containers=containers("a", "b"))).object["spec"]["seen"] == ["a", "b"]


def test_a_long_loop_keeps_to_the_deadline():
    rule = """
    foreach:
    - list: request.object.spec.containers
      patchStrategicMerge: {spec: {containers: [{(name): '{{ element.name }}', image: x}]}}
    """
    pod = reviews.pod(containers=containers(*map(str, range(20000))))
    run = mutate(rule, pod, annotations={"admission-proxy/timeout": "50ms"})
    assert run.status == "error"
    assert "deadline" in run.message


class Replying(Runtime):
    def peek(self, lookup, scope):
        return Reply({"data": {"key": FETCHED}})


SECRET = {"name": "entry", "apiCall": {"urlPath": "/api/v1/namespaces/default/secrets/s"}}
SERVICE = {"name": "entry", "apiCall": {"service": {"url": "https://inventory.example/owner"}}}
CONFIG_MAP = {"name": "entry", "configMap": {"name": "c", "namespace": "default"}}
WAYS_IN = [
    "patchStrategicMerge: {spec: {x: '{{ entry.data.key }}'}}",
    "patchStrategicMerge: {spec: {'+({{ entry.data.key }})': 1}}",
    "patchesJson6902: '[{op: add, path: \"/spec/{{ entry.data.key }}\", value: 1}]'",
    "foreach: [{list: 'values(entry.data)', patchStrategicMerge: {spec: {x: '{{ element }}'}}}]",
]


@pytest.mark.parametrize("rule", WAYS_IN)
@pytest.mark.parametrize("entry", [SECRET, SERVICE])
def test_secret_and_service_data_enter_a_patch_only_when_revealed(rule, entry):
    refused = mutate(rule, context=[entry], host=Replying())
    assert refused.status == "error"
    assert "admission-proxy/reveal" in refused.message
    assert FETCHED not in f"{refused.outcome}{refused.object}"
    revealed = mutate(rule, context=[entry], host=Replying(), annotations={"admission-proxy/reveal": "entry"})
    assert FETCHED in str(revealed.object)


@pytest.mark.parametrize("rule", WAYS_IN)
def test_config_map_data_enters_a_patch_but_not_the_trace(rule):
    run = mutate(rule, context=[CONFIG_MAP], host=Replying(), explain=True)
    assert FETCHED in str(run.object)
    assert "patch: add [redacted] = [redacted]" in run.scope.trace
    assert FETCHED not in str(run.scope.trace)


def test_a_condition_may_compare_with_a_secret():
    rule = "patchStrategicMerge: {spec: {(given): '{{ entry.data.key }}', x: 1}}"
    assert mutate(rule, reviews.pod(given=FETCHED), context=[SECRET], host=Replying()).status == "pass"


def test_a_failed_patch_does_not_quote_fetched_data():
    rule = "patchesJson6902: '[{op: replace, path: \"/{{ entry.data.key }}\", value: 1}]'"
    run = mutate(rule, context=[CONFIG_MAP], host=Replying())
    assert run.status == "error"
    assert FETCHED not in str(run.outcome)
