"""Above `policy/`, what a policy means is asked of `Rule.facts`. A second reader could disagree with the compiler."""

import ast
import re
from pathlib import Path

import pytest

import proxy

ROOT = Path(proxy.__file__).parent
NOT_ABOVE = ("policy", "rules", "signatures", "lang", "model", "settings", "schemas", "documents", "values")

OTHER_SPECS = {
    "app/lifecycle.py": "the Pod that warms the server up",
    "app/scanning.py": "the Lease",
    "control/leader_election.py": "the Lease",
    "doctor/audit.py": "Services behind webhooks",
    "doctor/dependencies.py": "Services and Pods behind webhooks",
    "engine/subresource_steps.py": "the object under review",
    "impact/drafts.py": "the exceptions that it drafts",
    "impact/pod_templates.py": "the templates of workloads",
    "kube/access_review.py": "access reviews",
    "kube/exec_plugin.py": "exec credentials",
    "kube/kyverno_presence.py": "Kyverno's Deployments",
    "migration/kyverno_installation.py": "Kyverno's Deployments",
    "offline/mock_inputs.py": "a Context file",
    "offline/static_discovery.py": "CRDs",
    "reconcile/evaluation.py": "the node of a Pod",
    "scan/formats.py": "the CRDs of reports",
    "scan/ledger.py": "a ReplicaSet",
    "sources/cluster/crd_defaults.py": "CRDs",
}
"""Modules that read the `spec` of something that is no policy."""

WHOLE_DOCUMENTS = {
    "offline/suites/assertion_trees.py": "a test's own assertion may select on any field",
}
"""Modules that hand a compiled policy's document on."""

ENVELOPE = ("apiVersion", "kind", "metadata")


def names_spec(tree):
    constants = (node for node in ast.walk(tree) if isinstance(node, ast.Constant))
    return [node.lineno for node in constants if node.value in ("spec", b"spec")]


def reads_past_the_envelope(tree):
    """Uses of a compiled policy's document, other than to take a field of its envelope."""
    return [
        child.lineno
        for node in ast.walk(tree)
        for child in ast.iter_child_nodes(node)
        if isinstance(child, ast.Attribute)
        and child.attr == "document"
        # These hold a Document, as it was read.
        and not re.search(r"(finding|running|own|prepared)$", ast.unparse(child.value))
        and key_taken(node) not in ENVELOPE
    ]


def key_taken(node):
    keys = [node.slice] if isinstance(node, ast.Subscript) else node.args[1:2] if isinstance(node, ast.Call) else []
    return next((key.value for key in keys if isinstance(key, ast.Constant)), None)


@pytest.mark.parametrize(("find", "allowed"), [(names_spec, OTHER_SPECS), (reads_past_the_envelope, WHOLE_DOCUMENTS)])
def test_nothing_above_the_compilers_reads_a_policy(find, allowed):
    paths = (path.relative_to(ROOT) for path in ROOT.rglob("*.py"))
    found = [
        f"{path}:{line}"
        for path in paths
        if path.parts[0] not in NOT_ABOVE and path.as_posix() not in allowed
        for line in find(ast.parse((ROOT / path).read_text()))
    ]
    assert found == []


@pytest.mark.parametrize("code", ["b'x' in orjson.dumps(rule.policy.document)", "dig(each.document, key, 'rules')"])
def test_a_reader_that_does_not_name_the_spec_is_found_too(code):
    assert reads_past_the_envelope(ast.parse(code)) == [1]
