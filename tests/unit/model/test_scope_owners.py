"""Each part of a scope has one owner, and a run leaves nothing behind."""

import ast
import re
from pathlib import Path

import pytest

import proxy
from proxy.lang import codegen
from proxy.model import build_budget
from proxy.model.draft import Draft
from proxy.model.errors import EvaluationError
from proxy.model.lookup import NamespaceRead, Reply
from proxy.model.run import LazyValue, Memos, Run
from proxy.model.scope import SPEND_SOURCE, Runtime, Scope
from proxy.model.taint import FROM_CLUSTER, FROM_SECRET, HIDDEN, NO_PATCH, SECRET, error_text
from tests.support import cel, reviews
from tests.support.engine import Engine

ROOT = Path(proxy.__file__).parent
RUN = set(Run.__slots__) | set(Memos.__slots__)
OWN = set(Scope.__slots__)
STATE = RUN | OWN | set(Draft.__slots__)
OWNERS = {
    "model/draft.py": set(Draft.__slots__),
    "model/run.py": RUN,
    "model/build_budget.py": {"built", "filled", "used"},
    "model/scope.py": OWN,
    "engine/evaluate.py": {"rule"},  # Its loop writes `turn_to` out, for speed.
}
EDITS = {"append", "clear", "extend", "insert", "pop", "popitem", "remove", "setdefault", "update"}
HOLDER = re.compile(r"(.*[._])?(scope|run|draft|memos(\(\))?)")


def written(tree, *, is_owner=False):
    """The fields of a scope or a run that the code assigns to, or whose content it edits."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute) and node.func.attr in EDITS:
            target = node.func.value
            if getattr(target, "attr", "") == "trace":  # Any rule may add a line.
                continue
        elif isinstance(node, ast.Attribute | ast.Subscript) and not isinstance(node.ctx, ast.Load):
            target = node
        else:
            continue
        while isinstance(target, ast.Subscript):
            target = target.value
        if isinstance(target, ast.Attribute) and target.attr in STATE:
            holder = ast.unparse(target.value)
            if HOLDER.fullmatch(holder) or (is_owner and holder == "self"):
                yield target.attr


@pytest.mark.parametrize(
    "line",
    [
        "scope.run.taint |= 1",
        "outer, self._scope.object = 1, 2",
        "run.variables[key] = 1",
        "scope.run.entries.pop(key)",
        "del scope.request",
        "scope.run.memos().images = 1",
    ],
)
def test_the_search_finds_each_way_to_write(line):
    assert list(written(ast.parse(line)))


def test_only_its_owner_writes_to_a_part_of_a_scope():
    strays = []
    for path in ROOT.rglob("*.py"):
        name, text = path.relative_to(ROOT).as_posix(), path.read_text()
        if "scope" in text.lower():
            fields = set(written(ast.parse(text), is_owner=name in OWNERS))
            strays += [(name, field) for field in fields - OWNERS.get(name, set())]
    assert not strays


def test_no_emitter_holds_source_that_assigns_to_a_scope():
    quoted = re.compile(r"""["'][^"'\n]*\bscope(\.\w+)+(\[[^]]*\])? *[-+|&]?=(?!=)""")
    holders = [path.relative_to(ROOT).as_posix() for path in ROOT.rglob("*.py") if quoted.search(path.read_text())]
    assert holders == ["model/scope.py"]


def test_generated_code_writes_to_a_scope_only_with_the_scopes_own_line(monkeypatch):
    sources, compiled = [], codegen._compiled

    def recording(source):
        sources.append(source)
        return compiled(source)

    monkeypatch.setattr(codegen, "_compiled", recording)
    monkeypatch.setattr(codegen, "_remembered", recording)
    names = "{{ request.object.spec.containers[?name != 'owners'].name }}"
    deny = {"conditions": {"all": [{"key": names, "operator": "AnyIn", "value": ["x"]}]}}
    Engine(
        reviews.policy("deny", validate={"deny": deny}),
        reviews.policy("pattern", validate={"pattern": {"spec": {"containers": [{"name": "?*"}]}}}),
        cel.validating("variables.all.all(c, c.name != '')", variables=cel.named(all="object.spec.containers")),
    ).results(reviews.pod())
    lines = [line.strip() for source in sources for line in source.splitlines()]
    spending = [line for line in lines if line.startswith(SPEND_SOURCE.format(steps=""))]
    assert len(spending) >= 2
    assert [field for source in sources for field in written(ast.parse(source))] == ["fuel"] * len(spending)


class Answering(Runtime):
    def peek(self, lookup, scope):
        return Reply("fetched", cached=True)


@pytest.fixture
def scope():
    made = Scope(Engine().request(reviews.pod()), Answering())
    made.turn_to(Engine(reviews.label_policy()).bundle.policies[0].rules[0])
    return made


def state(run):
    return {field: getattr(run, field) for field in Run.__slots__}


def fetching(marks):
    return lambda scope: scope.fetch(NamespaceRead("default"), "entry", marks)


def failing_after(marks):
    def read(scope):
        fetching(marks)(scope)
        raise EvaluationError("it failed", "fetched")

    return read


LEFTOVERS = {
    "reply": fetching(FROM_CLUSTER),
    "awaited reply": lambda scope: scope.run.keep_replies({NamespaceRead("default"): Reply()}),
    "marks": lambda scope: scope.run.mark(HIDDEN),
    "entry": lambda scope: scope.run.keep_entry(len, 1, 0),
    "variable": LazyValue(lambda: id, fetches=False).compute,
    "parameter": lambda scope: scope.run.take_parameter({}, HIDDEN),
    "built": lambda scope: build_budget.build(scope, 1),
    "filled": lambda scope: build_budget.fill_in(scope, 1),
    "random": Scope.random,
    "replaced": lambda scope: scope.run.replacing(1),
}


@pytest.mark.parametrize("what", LEFTOVERS)
def test_whatever_a_run_leaves_is_noticed_and_reset(scope, what):
    fresh = repr(state(Run()))
    LEFTOVERS[what](scope)
    scope.replace_object({})
    assert scope.run.used
    scope.restart()
    assert repr(state(scope.run)) == fresh
    assert scope.object is scope.request_value["object"] is scope.request.object


def test_a_supposition_is_undone_even_by_an_error(scope):
    before = [getattr(scope, field) for field in Draft.__slots__]
    other = scope.request.changed({"object": {"kind": "Other"}})

    def work(scope):
        assert (scope.request, scope.object) == (other, {"kind": "Other"})
        scope.settle({})
        raise EvaluationError("it failed")

    with pytest.raises(EvaluationError):
        scope.supposing(work, other, other.object, other.raw)
    assert [getattr(scope, field) for field in Draft.__slots__] == before


def test_a_value_has_only_its_own_marks_and_the_run_keeps_all(scope):
    scope.run.mark(NO_PATCH)
    assert scope.traced(fetching(FROM_CLUSTER)) == ("fetched", FROM_CLUSTER)
    assert scope.run.taint == NO_PATCH | FROM_CLUSTER


@pytest.mark.parametrize(("marks", "left"), [(FROM_CLUSTER, 0), (FROM_SECRET, HIDDEN | SECRET)])
def test_revealing_spares_secrets_and_earlier_marks(scope, marks, left):
    scope.run.mark(NO_PATCH)
    assert scope.traced(fetching(marks), reveal=True) == ("fetched", left)
    assert scope.run.taint == NO_PATCH | left


@pytest.mark.parametrize(("reveal_error", "detail"), [(False, "[redacted]"), (True, "fetched")])
def test_an_error_keeps_the_marks_of_what_was_read_before_it(scope, reveal_error, detail):
    scope.run.mark(NO_PATCH)
    with pytest.raises(EvaluationError) as caught:
        scope.traced(failing_after(FROM_CLUSTER), reveal=True, reveal_error=reveal_error)
    assert error_text(caught.value, scope.run.taint) == f"it failed: {detail}"
    assert scope.run.taint & NO_PATCH
