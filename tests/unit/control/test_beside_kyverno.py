import pytest

from proxy.control.webhooks.beside_kyverno import Division, SwitchStage, divide, our_part
from proxy.documents.files import Document
from proxy.kube.kyverno_handover import RETIRING, YIELDING
from proxy.kube.kyverno_presence import KyvernoController, controllers_of, is_running, kyverno_namespaces
from proxy.policy.options import CompileOptions
from proxy.review.notes import NOTE_FIELD, NOTE_PREFIX
from proxy.sources.store import PolicyStore
from tests.support.kyverno import configuration, controller
from tests.support.reviews import label_policy, policy

PLAIN = {"name": "mutate.kyverno.svc-fail"}
YIELDS = PLAIN | {"matchConditions": [YIELDING]}
RETIRED = PLAIN | {"objectSelector": {"matchExpressions": list(RETIRING)}}
CEL = {"name": "mpol.validate.kyverno.svc-fail"}


@pytest.mark.parametrize(
    ("hooks", "asked", "expected"),
    [
        ([PLAIN], "", Division(SwitchStage.STANDBY)),
        ([PLAIN], "a slip", Division(SwitchStage.STANDBY)),
        ([PLAIN], "validate", Division(SwitchStage.VALIDATE)),
        ([PLAIN], "enforce", Division(SwitchStage.VALIDATE)),
        ([YIELDS, PLAIN], "enforce", Division(SwitchStage.VALIDATE)),
        ([YIELDS], "", Division(SwitchStage.VALIDATE)),
        ([YIELDS], "enforce", Division(SwitchStage.ENFORCE)),
        ([YIELDS, CEL], "enforce", Division(SwitchStage.ENFORCE, cel_would_repeat=True)),
        ([RETIRED], "", Division(SwitchStage.ALONE)),
    ],
)
def test_we_mutate_only_where_kyverno_will_not_do_it_again(hooks, asked, expected):
    configurations = [configuration("resource-mutating", hooks)]
    assert divide(configurations, asked, kyverno_runs=True) == expected
    assert divide(configurations, asked, kyverno_runs=False) == Division(SwitchStage.ALONE)


def test_kyverno_looks_for_the_note_that_we_leave():
    assert f'{NOTE_FIELD}.startsWith("{NOTE_PREFIX}")' in YIELDING["expression"]


@pytest.mark.parametrize(
    ("division", "expected"),
    [
        (Division(SwitchStage.STANDBY), {"file": True, "labels": False}),
        (Division(SwitchStage.VALIDATE), {"file": True, "labels": True}),
        (Division(SwitchStage.VALIDATE, frozenset({"labels"})), {"file": True}),
        (Division(SwitchStage.ENFORCE), {"file": True, "labels": True, "adds": True, "broken": True}),
    ],
)
async def test_which_policies_run_and_may_deny(division, expected):
    stored = [
        label_policy(name="labels"),
        policy("adds", mutate={"patchStrategicMerge": {"metadata": {"labels": {"a": "b"}}}}),
        policy("broken", validate={"failureAction": "Enforce", "fromALaterRelease": {}}),
    ]
    for each in stored:
        each["metadata"]["uid"] = each["metadata"]["name"]
    store = PolicyStore(CompileOptions())
    await store.replace("files", [Document(label_policy(name="file"), "file")])
    await store.replace("cluster", [Document(each, "cluster") for each in stored])
    rules = [rule for each in our_part(store, division).policies for rule in each.rules]
    assert {rule.policy.name: rule.fails_closed for rule in rules} == expected
    assert all(rule.may_deny for each in store.current.policies for rule in each.rules)


def test_only_cluster_scoped_objects_say_where_kyverno_lives():
    hook = {"clientConfig": {"service": {"namespace": "policy-system"}}}
    subjects = [{"kind": "ServiceAccount", "namespace": "engines"}]
    bindings = [{"metadata": {"name": "kyverno:background-controller"}, "subjects": subjects}]
    bindings.append({"metadata": {"name": "vpa:admission-controller"}, "subjects": [{"namespace": "vpa"}]})
    assert kyverno_namespaces([configuration("policy-validating", [hook])], bindings) == {"policy-system", "engines"}
    assert kyverno_namespaces([], []) == set()


def test_a_controller_that_writes_counts_before_it_is_ready():
    assert controllers_of(controller("cleanup-controller")) == {KyvernoController.CLEANUP}
    assert controllers_of({"metadata": {"name": "vpa-admission-controller"}}) == set()
    assert is_running(controller("cleanup-controller"), KyvernoController.CLEANUP)
    assert not is_running(controller(), KyvernoController.ADMISSION)
