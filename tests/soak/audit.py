"""What the three processes wrote, as the API server's audit log tells it, against what each may write."""

import json
import re
from collections import Counter

from tests.soak.stored import CONFIG_MAPS, REPORTS, Key
from tests.support.installed import NAME

ACCOUNTS = {
    f"system:serviceaccount:{NAME}:{NAME}{suffix}": command
    for command, suffix in (("serve", ""), ("scan", "-scan"), ("reconcile", "-reconcile"))
}
_READS = ("get", "list", "watch")
_FOR_ALL = r"create events \S+|create (self)?subjectaccessreviews \S+|patch \w+policies/status \S+"
_OWN = {
    "serve": (
        rf"(create|update|patch) (validating|mutating)webhookconfigurations /{NAME}",
        rf"(create|update|patch) (leases {NAME}/{NAME}|secrets {NAME}/{NAME}-tls|configmaps {NAME}/{NAME}-switch)",
        rf"(create|delete) controllerrevisions {NAME}/\S+",
    ),
    "scan": (rf"(create|update|patch) leases {NAME}/{NAME}-scan",),
    "reconcile": (
        rf"(create|update|patch) (leases|controllerrevisions) {NAME}/{NAME}-reconcile",
        rf"(create|patch) secrets {NAME}/{NAME}-ledger(-\d+)?",
    ),
}
"""Each process's own records, as `VERB RESOURCE NAMESPACE/NAME`."""
_MODELLED = {"scan": REPORTS, "reconcile": CONFIG_MAPS}


def flags_to_audit(folder):
    rules = [{"level": "Metadata", "users": list(ACCOUNTS), "omitStages": ["RequestReceived", "ResponseStarted"]}]
    (folder / "audit.json").write_text(json.dumps({"apiVersion": "audit.k8s.io/v1", "kind": "Policy", "rules": rules}))
    return f"--audit-policy-file={folder / 'audit.json'}", f"--audit-log-path={folder / 'audit.log'}"


def read_log(folder):
    """The API server begins a new file after 100 MB, and may be in the middle of a line."""
    for file in sorted(folder.glob("audit*.log")):
        with file.open() as lines:
            yield from (json.loads(line) for line in lines if line.endswith("\n"))


def judge_calls(events, may_write, may_delete):
    """The count of each process's writes, and a line for each call that it had no right or no reason to make.

    A write of a report or of a user's object needs a change that called for it. One that the API server turned down,
    as after a race, needs only to be for such an object.
    """
    counts, strays = Counter(), []
    left = {"write": Counter(may_write), "delete": Counter(may_delete)}
    for event in events:
        command, verb, code = ACCOUNTS[event["user"]["username"]], event["verb"], event["responseStatus"]["code"]
        target = event.get("objectRef", {"resource": event["requestURI"]})
        resource = "/".join(filter(None, (target["resource"], target.get("subresource"))))
        key = Key(resource, target.get("namespace", ""), target.get("name", ""))
        call = f"{verb} {resource} {key.namespace}/{key.name}"
        if event.get("annotations", {}).get("authorization.k8s.io/decision") == "forbid":
            strays.append(f"{command} had no right to {call}")
        elif verb not in _READS:
            counts[command] += 1
            if re.fullmatch("|".join((_FOR_ALL, *_OWN[command])), call):
                continue
            reasons = left["delete" if verb == "delete" else "write"]
            if resource != _MODELLED.get(command) or key not in reasons:
                strays.append(f"{command} had no reason to {call}")
            elif code < 300:
                reasons[key] -= 1
                if reasons[key] < 0:
                    strays.append(f"{command} had no more reason to {call}")
    return counts, strays
