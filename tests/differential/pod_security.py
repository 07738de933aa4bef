"""`podSecurity.exclude`: our verdicts beside Kyverno's. The standards themselves are tested on an API server."""

import json
import random
import re
import subprocess
import tempfile
from pathlib import Path

from tests.differential.report import Report
from tests.support import insecure_pods, reviews
from tests.support.engine import NO_AUTOGEN, Run, load
from tests.tools.programs import tool

COUNT = 1500
RULES_A_RUN = 100
CONTROLS = {
    "allowPrivilegeEscalation": "Privilege Escalation",
    "apparmor": "AppArmor",
    "appArmorProfile": "AppArmor",
    "capabilities": "Capabilities",
    "hostPath": "HostPath Volumes",
    "hostPort": "Host Ports",
    "hostProcess": "HostProcess",
    "privileged": "Privileged Containers",
    "procMount": "/proc Mount Type",
    "runAsNonRoot": "Running as Non-root",
    "runAsUser": "Running as Non-root user",
    "seLinuxOptions": "SELinux",
    "seccompProfile": "Seccomp",
    "sysctls": "Sysctls",
    "volumes": "Volume Types",
    "spec.host": "Host Namespaces",
}
VIOLATION = re.compile(r"((?:spec|metadata)\.\S+?)(?:: | is forbidden, forbidden values found: \[?([^],]+))")


def compare(seed, count):
    source = random.Random(seed)
    report = Report()
    for start in range(0, count, RULES_A_RUN):
        cases = [make_case(f"p{number}", source) for number in range(start, min(count, start + RULES_A_RUN))]
        failed = kyverno_failures(cases)
        for pod, rule in cases:
            run = Run(load(policy_for([rule])), pod)
            theirs = "fail" if rule["name"] in failed else "pass"
            text = f"{rule['validate']}\n    on:      {pod}"
            report.record(text, run.status, theirs, lambda pair=(rule, run): known_bug(*pair))
    return report


def make_case(name, source):
    """A Pod, and exclusions that are near to what it violates."""
    pod = insecure_pods.generate(source, name)
    settings = {"level": source.choice(["baseline", "restricted"]), "version": "latest"}
    rule = {"name": name, "match": {"any": [{"resources": {"kinds": ["Pod"], "names": [name]}}]}}
    rule["validate"] = {"podSecurity": settings}
    exclusions = []
    for field, value in VIOLATION.findall(Run(load(policy_for([rule])), pod).message):
        control = control_of(field)
        if control is None:
            continue
        exclusion = {"controlName": control}
        either = control in ("Seccomp", "SELinux", "Running as Non-root", "Running as Non-root user", "HostProcess")
        if control != "AppArmor" and ("ontainers[" in field) != (either and source.random() < 0.2):
            exclusion["images"] = [source.choice(["*", "*", "registry.example/*", "other.example/x:1"])]
        if source.random() < 0.6:
            exclusion["restrictedField"] = re.sub(r"\d+", "*", field)
            exclusion["values"] = source.choice([value.split() or ["undefined"]] * 3 + [["*"], ["other"]])
        exclusions.append(exclusion)
    settings["exclude"] = exclusions
    return pod, rule


def policy_for(rules):
    return reviews.policy(annotations=NO_AUTOGEN, spec={"rules": rules})


def kyverno_failures(cases):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "policy.yaml").write_text(json.dumps(policy_for([rule for _, rule in cases])))
        Path(folder, "pods.yaml").write_text("\n---\n".join(json.dumps(pod) for pod, _ in cases))
        command = [tool("kyverno"), "apply", "policy.yaml", "-r", "pods.yaml"]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    totals = re.search(r"pass: (\d+), fail: (\d+)", done.stdout)
    if totals is None or sum(map(int, totals.groups())) != len(cases):
        raise RuntimeError(f"Kyverno did not judge every Pod:\n{done.stdout[-1000:]}{done.stderr[:2000]}")
    return set(re.findall(r"default/Pod/(\S+) failed", done.stdout))


def known_bug(rule, run):
    """A name from docs/differences.md#pod-security."""
    of_the_pod = {each["controlName"] for each in rule["validate"]["podSecurity"]["exclude"] if "images" not in each}
    left = {control_of(field) for field, _ in VIOLATION.findall(run.message) if field.startswith("spec.containers[")}
    return "an exclusion without images excuses one container" if left and left <= of_the_pod else None


def control_of(field):
    return next((control for word, control in CONTROLS.items() if word in field), None)
