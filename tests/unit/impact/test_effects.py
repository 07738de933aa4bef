"""What `impact` says of objects in files."""

import pytest

from proxy.cli.output import terminal
from tests.support.offline import FakeTerminal, command, exception, needs_team, pod, policy, rule, says, sets_label
from tests.unit.impact.makers import PODS_ONLY, TEAM, cel, cron_job, denies_if, deployment, owned, pod_of, thing

BAD, GOOD = pod("bad", "shop"), pod("good", "shop", team="a")


def test_newly_refused_by_workload_with_counts(impact):
    pods = [pod_of("web"), pod_of("web", suffix="fghij"), BAD, GOOD, thing("ConfigMap", "other")]
    found = impact([TEAM], objects=pods)
    assert found.totals == {"newly refused": 3, "unchanged": 1}
    counts = [(each["workload"], each["occurrences"]) for each in found["findings"]]
    assert counts == [("Deployment/web", 2), ("Pod/bad", 1)]
    assert found["stalls"] == [{"namespace": "shop", "workload": "Deployment/web", "policies": ["team"]}]
    assert (found["status"], found["judged"], found["notCovered"]) == (1, 4, 1)


def test_what_the_baseline_refuses_is_not_new(impact):
    found = impact([TEAM], baseline=[TEAM], objects=[BAD, GOOD])
    assert (found.totals, found["status"]) == ({"still refused": 1, "unchanged": 1}, 0)


def test_an_exception_newly_admits(impact):
    found = impact([TEAM, exception("team", "needs-team", "bad")], baseline=[TEAM], objects=[BAD, pod("worse")])
    assert (found.of("newly admitted"), found["status"]) == (["bad"], 0)


@pytest.mark.parametrize(
    "audits",
    [
        policy("team", needs_team(), validationFailureAction="Audit"),
        policy("team", {**needs_team(), "validate": {**needs_team()["validate"], "failureAction": "Audit"}}),
        cel("has(object.metadata.labels.team)", validationActions=["Audit"]),
    ],
)
def test_audit_rules_refuse_only_with_enforce(impact, audits):
    assert impact([audits], objects=[BAD]).totals == {"newly audited": 1}
    assert impact([audits], "--enforce", baseline=[audits], objects=[BAD]).totals == {"newly refused": 1}


def test_a_different_patch_names_paths_and_no_values(impact):
    old, new = (policy("label", sets_label("set", team=team)) for team in ("old-value", "new-value"))
    found = impact([new], baseline=[old], objects=[BAD])
    assert found.of("patched differently", "message") == ["replace /metadata/labels/team"]
    assert impact([new], baseline=[new], objects=[BAD]).totals == {"unchanged": 1}


def test_validation_sees_the_mutated_object(impact):
    label = policy("label", sets_label("set", team="a"))
    assert impact([TEAM, label], objects=[BAD]).totals == {"patched differently": 1}
    assert impact([TEAM], baseline=[TEAM, label], objects=[BAD]).totals == {"newly refused": 1}


def test_a_rule_for_pods_alone_stalls_their_controllers(impact):
    pods_only = policy("team", needs_team(), annotations=PODS_ONLY)
    found = impact([pods_only], objects=[deployment("web"), deployment("fine", team="a"), cron_job("nightly")])
    assert [each["workload"] for each in found["stalls"]] == ["CronJob/nightly", "Deployment/web"]
    assert (found.of("newly refused", "workload"), found["status"]) == (["CronJob/nightly", "Deployment/web"], 1)


def test_a_real_pod_overrules_the_template(impact):
    pods_only = policy("team", needs_team(), annotations=PODS_ONLY)
    found = impact([pods_only], objects=[deployment("web"), pod_of("web", team="injected")])
    assert (found["stalls"], found["status"]) == ([], 0)


def test_a_jobs_pod_belongs_to_its_cron_job(impact):
    job = owned(thing("Job", "nightly-1", api_version="batch/v1"), "CronJob", "nightly")
    found = impact([policy("team", needs_team(), annotations=PODS_ONLY)], objects=[job, owned(BAD, "Job", "nightly-1")])
    assert found.of("newly refused", "workload") == ["CronJob/nightly"]


def test_what_the_webhook_leaves_out_is_not_refused(impact):
    pods = [pod("a", "kube-system"), pod("b", "admission-proxy"), pod("c", "legacy"), pod("d", "other"), BAD]
    assert impact([TEAM], "--exclude-namespace", "leg*", objects=pods).of("newly refused") == ["bad", "d"]
    assert impact([TEAM], "-n", "shop", objects=pods).of("newly refused") == ["bad"]


SUBJECTS = {"any": [{"subjects": [{"kind": "User", "name": "alice"}]}]}
CONFIG_MAP = [{"name": "settings", "configMap": {"name": "settings", "namespace": "shop"}}]
IMAGE = [{"name": "image", "imageRegistry": {"reference": "registry.example/app:1"}}]
SERVICE = [{"name": "reply", "apiCall": {"service": {"url": "https://judge.example/x"}, "default": "fine"}}]


@pytest.mark.parametrize(
    ("reader", "what"),
    [
        (denies_if("{{ request.userInfo.username || '' }}", "x"), "the requester"),
        (denies_if("{{ serviceAccountName }}", "x"), "the requester"),
        (denies_if("{{ request.roles }}", "x"), "the requester"),
        (denies_if("{{ to_string(request) }}", "x"), "the request's options"),
        (cel("request.exists(key, request[key] == 'x')"), "the whole request"),
        (policy("p", {**needs_team(), "exclude": SUBJECTS}), "the requester"),
        (cel("request.userInfo.username != 'x'"), "the requester"),
        (cel("request['user' + 'Info'].username != 'x'"), "the requester"),
        (cel("namespaceObject.metadata.name != 'x'"), "its Namespace"),
        (denies_if("{{ settings.data.x || '' }}", "x", context=CONFIG_MAP), "data from the API server"),
        (denies_if("{{ reply }}", "x", context=SERVICE), "the reply of a service"),
        (denies_if("{{ image.registry }}", "x", context=IMAGE), "data from a registry"),
    ],
)
def test_a_rule_that_reads_what_is_unknown_cannot_be_told(impact, reader, what):
    found = impact([reader], objects=[BAD])
    assert found.of("cannot tell", "message") == [f"it reads {what}, which is not known"]
    assert (found["judgedShare"], found["status"]) == (0, 0)
    assert impact([reader], "--strict", objects=[BAD])["status"] == 1


@pytest.mark.parametrize(
    "mentions",
    [
        policy("p", says("see request.userInfo.username and request.oldObject")),
        cel("object.metadata.name == 'request.userInfo'"),
        cel("object.metadata.name != 'bad' ? request.userInfo.username == 'x' : false"),
        denies_if("{{ request.object.metadata.name }}", "bad", context=CONFIG_MAP),
    ],
)
def test_a_mention_that_is_not_read_is_no_doubt(impact, mentions):
    assert impact([mentions], objects=[BAD]).totals == {"newly refused": 1}


def test_doubt_is_for_each_object_and_never_hides_a_refusal(impact):
    guarded = denies_if(
        "{{ request.userInfo.username }}",
        "x",
        preconditions={
            "all": [{"key": "{{ request.object.metadata.name }}", "operator": "NotEquals", "value": "good"}]
        },
    )
    found = impact([guarded, TEAM], objects=[GOOD, BAD, pod("unsure", team="a")])
    assert found.totals == {"unchanged": 1, "newly refused": 1, "cannot tell": 1}
    assert (
        "Judged 2 of 3 objects (66.6%)"
        in impact([guarded, TEAM], objects=[GOOD, BAD, pod("u", team="a")], output="text").out
    )


def test_doubt_in_an_unchanged_policy_is_no_change_and_never_an_admission(impact):
    unsure = denies_if("{{ request.userInfo.username }}", "x")
    assert impact([unsure], baseline=[unsure], objects=[BAD]).totals == {"unchanged": 1}
    assert impact([unsure], baseline=[unsure, TEAM], objects=[BAD]).totals == {"cannot tell": 1}


def test_a_mutation_in_doubt_leaves_validation_open(impact):
    stamp = policy("stamp", sets_label("set", team="{{ request.userInfo.username }}"))
    assert impact([stamp, TEAM], objects=[BAD]).totals == {"cannot tell": 1}
    user = impact.file({"apiVersion": "cli.kyverno.io/v1alpha1", "kind": "UserInfo", "userInfo": {"username": "al"}})
    assert impact([stamp, TEAM], "-u", user, objects=[BAD]).totals == {"patched differently": 1}


def test_lookups_are_answered_by_files(impact):
    reader = denies_if("{{ settings.data.x }}", "y", context=CONFIG_MAP)
    context = impact.file(thing("ConfigMap", "settings", data={"x": "y"}))
    assert impact([reader], "--context-file", context, objects=[BAD]).totals == {"newly refused": 1}
    namespace = thing("Namespace", "shop", "", metadata={"labels": {"open": "no"}})
    found = impact([cel("namespaceObject.metadata.labels.open == 'yes'")], objects=[BAD, namespace])
    assert found.totals == {"newly refused": 1}


@pytest.mark.parametrize("output", ["text", "json", "html"])
def test_no_data_of_a_secret_is_shown(impact, output):
    secret = thing("Secret", "token", data={"key": "MARKER"})
    copy = rule("copy", "Secret", mutate={"patchStrategicMerge": {"data": {"copy": "{{ request.object.data.key }}"}}})
    for each in (says("{{ request.object.data.key }}", "Secret"), copy):
        shown = impact([policy("p", each)], objects=[secret], output=output)
        assert "token" in str(shown) and "MARKER" not in str(shown)


def test_rules_that_the_input_cannot_try_are_named(impact):
    found = impact([cel("false", operations=["DELETE"]), TEAM], objects=[GOOD])
    assert found["notes"] == ["cel was not tried: it matches no creation of an object, so it needs --audit-log"]


def test_a_long_run_shows_progress(impact, monkeypatch):
    monkeypatch.setattr(terminal, "_PROGRESS_AFTER", -1)
    done = command("impact", impact.file(TEAM), "-r", impact.file(GOOD), stream=FakeTerminal)
    assert done.err.startswith("\r1 objects")


def test_bad_input_is_named(impact, tmp_path):
    broken = policy("p", rule("r", validate={"patern": {}}))
    assert "patern" in impact([broken], objects=[BAD], output="text").err
    assert "there is no policy" in impact([BAD], objects=[BAD], output="text").err
    assert "name what to judge" in command("impact", impact.file(TEAM)).err
    assert "no such file" in command("impact", impact.file(TEAM), "--audit-log", tmp_path / "absent").err
