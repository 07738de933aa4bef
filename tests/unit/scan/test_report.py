from datetime import UTC, datetime, timedelta

import pytest

from proxy.findings.admitted import AdmittedFinding, decode_admitted, encode_admitted
from proxy.policy.classic.report_properties import pod_security_properties
from proxy.rules.pod_security.controls import CHECKS
from proxy.rules.pod_security.pod import PodViolation
from proxy.scan.examiner import is_going
from proxy.scan.formats import FORMATS
from proxy.scan.report import ObjectReport, ReportResult, ReportStyle, ReportSubject, content_digest, succeeding
from proxy.scan.seal import FindingSeal

STYLE = ReportStyle("ours", FORMATS["wgpolicyk8s.io"], "", most_results=3, seal=FindingSeal("secret"))
POD = ReportSubject("v1", "Pod", "shop", "web", "uid-1")


def result(policy, word, message="", *, undecided=False):
    return ReportResult(policy, "check", word, message, "ClusterPolicy", True, "", "", (), undecided)


def written(earlier, seconds, *results):
    report = ObjectReport(POD, results)
    return succeeding(earlier, STYLE.render(report), report, seconds)


def test_a_result_keeps_the_time_at_which_it_was_found():
    first = written(None, 100, result("a", "fail", "same"), result("b", "fail", "old"))
    second = written(first, 200, result("a", "fail", "same"), result("b", "fail", "new"), result("c", "fail"))
    assert [each["timestamp"]["seconds"] for each in second["results"]] == [100, 200, 200]


def test_a_rule_that_cannot_decide_keeps_its_violation_and_causes_no_write():
    first = written(None, 100, result("a", "fail", "no label"))
    during = written(first, 200, result("a", "error", "unavailable", undecided=True))
    assert (during["results"], during["summary"]) == (first["results"], first["summary"])
    assert content_digest(during) == content_digest(first)
    broken = written(first, 200, result("a", "error", "no such key"))
    assert [each["result"] for each in broken["results"]] == ["error"]


def test_past_the_cap_failures_are_kept_and_the_summary_counts_all():
    results = [result("a", "pass"), result("b", "skip"), result("c", "error"), result("d", "warn"), result("e", "fail")]
    document = written(None, 100, *results)
    assert [each["policy"] for each in document["results"]] == ["c", "d", "e"]
    assert set(document["summary"].values()) == {1}
    assert document["metadata"]["annotations"] == {"admission-proxy/results-left-out": "2"}


def test_a_tenants_policies_do_not_crowd_out_the_clusters():
    document = written(None, 100, *(result(f"shop/{name}", "fail") for name in "abc"), result("z", "warn"))
    assert "z" in [each["policy"] for each in document["results"]]


def test_what_others_add_to_a_report_is_kept_and_is_no_change():
    first = written(None, 100, result("a", "fail"))
    marked = first | {"metadata": first["metadata"] | {"annotations": {"seen-by": "team"}}}
    assert content_digest(marked) == content_digest(first)
    assert written(marked, 200, result("b", "fail"))["metadata"]["annotations"] == {"seen-by": "team"}


def test_findings_of_admission_survive_their_annotation():
    findings = (AdmittedFinding("ValidatingPolicy", "p", "", "CREATE", user='a "b"', groups="x\ny"),)
    assert decode_admitted(encode_admitted(findings)) == findings
    sealed = STYLE.seal.close(findings, "uid-1")
    assert (STYLE.seal.open(sealed, "uid-1"), STYLE.seal.close(findings, "uid-1")) == (findings, sealed)
    assert FindingSeal("other").open(sealed, "uid-1") == ()
    for text, uid in (
        (sealed, "uid-2"),
        (sealed, ""),
        (encode_admitted(findings), "uid-1"),
        ("é", "uid-1"),
        ("=", "u"),
    ):
        assert STYLE.seal.open(text, uid) == ()


@pytest.mark.parametrize(
    "text",
    ["", "{}", "7", "[7]", '[{"policy": "p"}]', '[{"policy_kind": 1, "policy": "p", "operation": "CREATE"}]', None],
)
def test_a_damaged_annotation_holds_no_finding(text):
    assert decode_admitted(text) == ()


def test_every_pod_security_check_has_an_id_of_its_own():
    found = [(check, PodViolation("spec")) for check in CHECKS]
    assert len(set(pod_security_properties("restricted", "latest", found, found)["controls"].split(","))) == len(CHECKS)


@pytest.mark.parametrize(
    ("minutes", "grace", "expected"), [(0, 0, True), (1, 60, True), (-11, 0, False), (60, 7200, False)]
)
def test_an_object_that_is_deleted_and_stays_gets_its_report_in_the_end(minutes, grace, expected):
    deadline = f"{datetime.now(UTC) + timedelta(minutes=minutes):%Y-%m-%dT%H:%M:%SZ}"
    assert is_going({"metadata": {"deletionTimestamp": deadline, "deletionGracePeriodSeconds": grace}}) is expected
