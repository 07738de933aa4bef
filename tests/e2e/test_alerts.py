"""The alerts and the dashboard's queries, as Prometheus evaluates them."""

import json
import re
import shutil
import subprocess

import pytest
import yaml

from tests.tools.programs import ROOT

pytestmark = pytest.mark.slow

ALERTS = ROOT / "k8s" / "alerts.yaml"
FIRING = 'count by (alertname) (ALERTS{alertstate="firing"})'
ZERO, ONE, RISING = "0x120", "1x120", "0+60x120"
BUCKET = "review_duration_seconds_bucket"
# Two hours, with a sample each minute.
HEALTHY = {
    'reviews_total{decision="allowed"}': RISING,
    "unregistered{}": ZERO,
    "webhooks_out_of_date{}": ZERO,
    "serving_certificate_remaining_seconds{}": "500x120",
    "serving_certificate_age_seconds{}": "500x120",
    "leader{}": ONE,
    f'{BUCKET}{{le="0.1"}}': RISING,
    f'{BUCKET}{{le="5"}}': RISING,
    f'{BUCKET}{{le="+Inf"}}': RISING,
    "scan_pass_age_seconds{}": "3700x120",
    "scan_interval_seconds{}": "3600x120",
    "reports_missing{}": ZERO,
    'scan_results{policy="steady",result="fail"}': "100x90 110x30",
    'scan_results{policy="new",result="fail"}': "_x90 100x30",
    'scan_results{policy="clean",result="pass"}': "100x120",
}
TROUBLES = [
    ("Down", {'reviews_total{decision="allowed"}': "1"}),
    ("Unregistered", {"unregistered{}": ONE, "webhooks_out_of_date{}": ONE}),
    ("WebhooksOutOfDate", {"webhooks_out_of_date{}": ONE}),
    ("CertificateExpiring", {"serving_certificate_remaining_seconds{}": "50x120"}),
    ("CertificateNotReloaded", {"certificate_reload_failing{}": ONE}),
    ("NoLeader", {"leader{}": ZERO}),
    ("Stale", {"cluster_stale_seconds{}": RISING}),
    ("WebhookDegraded", {"degraded{}": ONE}),
    ("PolicyNotReady", {"cluster_policies_not_ready{}": ZERO, "policy_file_problems{}": ONE}),
    ("RuleErrors", {'rule_results_total{policy="p",result="error"}': RISING}),
    ("ReviewsRefused", {'reviews_total{decision="refused"}': RISING}),
    ("Slow", {f'{BUCKET}{{le="0.1"}}': ZERO}),
    ("ControlErrors", {'control_errors_total{task="t"}': RISING}),
    ("CallersUnchecked", {"callers_unchecked{}": ONE}),
    ("CallersRefused", {"callers_refused_total{}": RISING}),
    ("EgressRefused", {"egress_refusals_total{}": "0x115 1x5"}),
    ("ScanStale", {"scan_pass_age_seconds{}": "3600+60x120"}),
    ("ScanDown", {"scan_pass_age_seconds{}": "1"}),
    ("KindsNotScanned", {"scan_unlisted_kinds{}": ONE}),
    ("ReportsDropped", {"reports_missing{}": ONE}),
    ("ReportsNotWritten", {'queue_failing{queue="reports"}': ONE}),
    ("FindingsDropped", {'admitted_findings_total{outcome="dropped"}': "0x115 1x5"}),
    ("ViolationsRising", {'scan_results{policy="steady",result="fail"}': "100x90 200x30"}),
    ("ViolationsRising", {'scan_results{policy="clean",result="fail"}': "_x90 50x30"}),
    ("NotReconciled", {'reconcile_troubles{reason="Forbidden"}': ONE}),
    ("DeletesPaused", {'reconcile_troubles{reason="DeletesPaused"}': "_x115 1x5"}),
]


def case(series, expression, expected=()):
    given = [{"series": f"admission_proxy_{name}", "values": values} for name, values in series.items()]
    samples = [{"labels": f'{{alertname="{name}"}}', "value": 1} for name in expected]
    checks = [{"expr": expression, "eval_time": "120m", "exp_samples": samples}]
    return {"interval": "1m", "input_series": given, "promql_expr_test": checks}


def evaluate(folder, cases, *rule_files):
    promtool = shutil.which("promtool") or pytest.skip("promtool, of Debian's package prometheus, is not on PATH")
    (folder / "cases.yaml").write_text(yaml.safe_dump({"rule_files": [*map(str, rule_files)], "tests": cases}))
    done = subprocess.run([promtool, "test", "rules", folder / "cases.yaml"], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_each_alert_fires_for_its_trouble_alone(tmp_path):
    [group] = yaml.safe_load(ALERTS.read_text())["groups"]
    names = {re.sub("^Admission(Proxy)?", "", rule["alert"]): rule["alert"] for rule in group["rules"]}
    assert names.keys() == {name for name, _ in TROUBLES}
    troubled = [case(HEALTHY | series, FIRING, [names[name]]) for name, series in TROUBLES]
    evaluate(tmp_path, [case(HEALTHY, FIRING), *troubled], ALERTS)


def test_the_dashboards_queries_can_be_evaluated(tmp_path):
    panels = json.loads((ROOT / "k8s" / "dashboard.json").read_text())["panels"]
    queries = [re.sub(r"\[\$\w+\]", "[5m]", target["expr"]) for panel in panels for target in panel["targets"]]
    evaluate(tmp_path, [case({}, f"({query}) unless on () vector(1)") for query in queries])
