import pytest

from proxy.documents.files import Document, InputError
from proxy.impact.exception_usage import ExceptionCensus
from proxy.kube.discovery import Resource
from proxy.model.result import Action, Outcome, Result, Status
from proxy.offline.load_policies import load_policies
from proxy.policy.exception_targets import missing_targets
from proxy.policy.options import CompileOptions
from proxy.review.stored import creation_request
from proxy.server.decision_log import DecisionLog
from proxy.server.review_metrics import ReviewCounts
from tests.support.offline import exception, needs_team, pod, policy
from tests.unit.impact.makers import TEAM, cel, denies_if, with_metadata


def load(*values):
    return load_policies([Document(value, "test") for value in values], CompileOptions())


def for_cel(name):
    spec = {"policyRefs": [{"kind": "ValidatingPolicy", "name": name}]}
    return {"apiVersion": "policies.kyverno.io/v1", "kind": "PolicyException", "metadata": {"name": "e"}, "spec": spec}


@pytest.mark.parametrize(
    ("document", "warnings"),
    [
        (exception("team", "needs-team", "x"), []),
        (exception("team", "autogen-*", "x"), []),
        (exception("other/private", "needs-team", "x"), []),
        (for_cel("cel"), []),
        (TEAM, []),
        (exception("teem", "needs-team", "x"), ['spec.exceptions[0]: there is no policy "teem"; did you mean "team"?']),
        (exception("team", "x", "x"), ['spec.exceptions[0]: the policy "team" has no rule "x"']),
        (exception("other/privat", "r", "x"), ['spec.exceptions[0]: there is no policy "other/privat"']),
        (for_cel("team"), ['spec.policyRefs[0]: there is no ValidatingPolicy "team"']),
    ],
)
def test_missing_targets(document, warnings):
    private = with_metadata({**policy("private", needs_team()), "kind": "Policy"}, namespace="other")
    assert missing_targets(document, load(TEAM, cel("true"), private).policies) == warnings


class ListedPods:
    resources = (Resource("", "v1", "pods", "Pod", True, ("list",), ()),)

    def __init__(self, *pods):
        self.lookups, self._pods = self, pods

    def set_global_entries(self, entries):
        pass

    def objects(self, resource):
        yield from self._pods
        raise InputError("cannot list pods")


def test_only_objects_that_would_fail_count_as_excused():
    unsure = denies_if("{{ request.userInfo.username }}", "x")
    excuses = [exception("team", "needs-team", "web-*"), with_metadata(exception("denies", "deny", "db"), name="z")]
    cluster = ListedPods(pod("web-1", "a"), pod("web-2", "a"), pod("web-3", "a", team="x"), pod("db", "a"))
    usages = ExceptionCensus(load(TEAM, unsure, *excuses), cluster).take(lambda: None)
    assert [(each.excused, each.in_doubt) for each in usages] == [(2, 0), (0, 1)]
    assert usages[0].warnings == ["its count may be too low: cannot list pods"]


def test_the_use_of_an_exception_is_counted():
    counts = ReviewCounts()
    excused = Outcome(Status.SKIP, exceptions=("excuses/web",))
    results = [Result(load(TEAM).policies[0].rules[0], each, Action.DENY) for each in (excused, Outcome(Status.SKIP))]
    DecisionLog(counts, logs_all=False, shadow=False).decided(creation_request(pod("web"), "pods"), "allowed", results)
    used = [(each.labels, each.value) for each in counts.samples() if each.name == "exceptions_used"]
    assert used == [({"exception": "excuses/web"}, 1)]
