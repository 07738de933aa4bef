"""Running `apply`, `test` and `check` in this process, on small policies and objects."""

import io
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path
from typing import NamedTuple

from proxy.cli.main import main
from proxy.documents.files import dump_yaml, parse_documents


class Done(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def last_line(self):
        return self.out.splitlines()[-1]

    @property
    def documents(self):
        return [document.value for document in parse_documents(self.out.encode(), "stdout")]


class FakeTerminal(io.StringIO):
    def isatty(self):
        return True


def command(*arguments, stream=io.StringIO):
    with redirect_stdout(stream()) as out, redirect_stderr(stream()) as err:
        try:
            status = main([str(each) for each in arguments])
        except SystemExit as stop:
            status = stop.code
    return Done(status, out.getvalue(), err.getvalue())


def write(path, *documents):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("---\n".join(each if isinstance(each, str) else dump_yaml(each) for each in documents))
    return path


def counts(passed=0, fail=0, warn=0, error=0, skip=0):
    return f"pass: {passed}, fail: {fail}, warn: {warn}, error: {error}, skip: {skip}"


def rule(name, kind="Pod", **body):
    return {"name": name, "match": {"any": [{"resources": {"kinds": [kind]}}]}, **body}


def policy(name, *rules, annotations=None, **spec):
    metadata = {"name": name, **({"annotations": annotations} if annotations else {})}
    spec = {"validationFailureAction": "Enforce", **spec, "rules": list(rules)}
    return {"apiVersion": "kyverno.io/v1", "kind": "ClusterPolicy", "metadata": metadata, "spec": spec}


def pod(name, namespace=None, **labels):
    metadata = {"name": name, **({"namespace": namespace} if namespace else {}), "labels": labels}
    spec = {"containers": [{"name": "app", "image": "app:1"}]}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}


def needs_team(name="needs-team", kind="Pod"):
    return rule(
        name, kind, validate={"message": "a team is needed", "pattern": {"metadata": {"labels": {"team": "?*"}}}}
    )


def sets_label(name, **labels):
    return rule(name, mutate={"patchStrategicMerge": {"metadata": {"labels": labels}}})


def says(message, kind="Pod", **more):
    """A rule that always fails, to show what its variables hold."""
    return rule("says", kind, validate={"message": message, "deny": {}, "allowExistingViolations": False}, **more)


def exception(policy_name, rule_name, name, namespace="default"):
    return {
        "apiVersion": "kyverno.io/v2",
        "kind": "PolicyException",
        "metadata": {"name": "excuse", "namespace": namespace},
        "spec": {
            "exceptions": [{"policyName": policy_name, "ruleNames": [rule_name]}],
            "match": {"any": [{"resources": {"kinds": ["Pod"], "names": [name]}}]},
        },
    }
