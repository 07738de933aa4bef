"""`doctor`, on files and on ten times as much"""

import json

from tests.bench.load import BenchError
from tests.bench.parts.offline import OURS, execute
from tests.support.pki import Authority
from tests.support.webhook_objects import configuration, hook, rule, service


def write_webhooks(bench, count):
    """Each has its own Service and condition, and matches its own Pods and kube-system."""
    bundle, documents = Authority().pem, []
    for number in range(count):
        name = f"hook-{number}"
        conditions = [{"name": "not-its-own", "expression": f"request.userInfo.username != '{name}'"}]
        webhook = hook(rule(["pods"], [""]), service=name, ca=bundle, matchConditions=conditions)
        documents += configuration(webhook, name=name), service(name)
    file = bench.folder / f"webhooks-{count}.yaml"
    file.write_text("".join(f"---\n{json.dumps(each)}\n" for each in documents))
    return file


def run(bench):
    execute(bench, OURS, "doctor", write_webhooks(bench, 1))
    runs = {count: execute(bench, OURS, "doctor", write_webhooks(bench, count)) for count in (300, 3000)}
    for count, done in runs.items():
        if f"{count} webhooks audited: {2 * count} faults" not in done.output:
            raise BenchError(f"doctor missed faults: {done.output[-200:]}")
    small, large = runs.values()
    measured = "; ".join(f"{n:,} webhooks {done.seconds:.2f} s, {done.megabytes:.0f} MB" for n, done in runs.items())
    bench.row("doctor", measured, "linear time", large.seconds <= 11 * small.seconds)


def compare(bench, comparison):
    comparison.command("doctor, 300 webhooks", "doctor", write_webhooks(bench, 300), expect="audited: 600 faults")
