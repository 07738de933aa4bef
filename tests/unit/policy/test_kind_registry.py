"""The installed CRDs and roles follow the table of policy kinds, with nothing missing and nothing left over."""

from pathlib import Path

import pytest
import yaml

from proxy.policy.kind_registry import KYVERNO_GROUPS, POLICY_KINDS, RUN_KINDS

K8S = Path(__file__).parents[3] / "k8s"


@pytest.mark.parametrize("file", ["crds.yaml", "chart/files/crds.yaml"])
def test_there_is_a_definition_for_each_kind_that_runs(file):
    specs = [each["spec"] for each in yaml.safe_load_all((K8S / file).read_text())]
    assert {
        (spec["group"], spec["names"]["kind"]): (
            spec["names"]["plural"],
            spec["scope"] == "Namespaced",
            tuple(version["name"] for version in spec["versions"]),
        )
        for spec in specs
        if spec["group"] in KYVERNO_GROUPS
    } == {(kind.group, kind.kind): (kind.plural, kind.namespaced, kind.versions) for kind in RUN_KINDS}


def test_the_roles_reach_exactly_the_watched_kinds():
    """install.yaml is the chart's own output, which another test keeps current. The teams' roles are not ours."""
    roles = [each for each in yaml.safe_load_all((K8S / "install.yaml").read_text()) if each and "rules" in each]
    roles = [role for role in roles if "rbac.authorization.k8s.io/aggregate-to-admin" not in role["metadata"]["labels"]]
    granted = {
        (group, resource, verb)
        for role in roles
        for rule in role["rules"]
        for group in set(rule["apiGroups"]).intersection(KYVERNO_GROUPS)
        for resource in rule["resources"]
        for verb in rule["verbs"]
    }
    reads = {(kind.group, kind.plural, verb) for kind in POLICY_KINDS for verb in ("get", "list", "watch")}
    assert granted == reads | {(kind.group, f"{kind.plural}/status", "patch") for kind in POLICY_KINDS}


def test_teams_may_write_every_namespaced_policy_and_no_exception():
    installed = yaml.safe_load_all((K8S / "install.yaml").read_text())
    (role,) = (each for each in installed if each and each["metadata"]["name"] == "admission-proxy:admin")
    written = {(*rule["apiGroups"], resource) for rule in role["rules"] for resource in rule["resources"]}
    for kind in (kind for kind in POLICY_KINDS if kind.namespaced):
        assert ((kind.group, kind.plural) in written) is not kind.is_exception


def test_every_watched_version_of_a_kind_that_runs_compiles():
    assert [kind.kind for kind in RUN_KINDS if not set(kind.versions) <= set(kind.accepted_versions)] == []
