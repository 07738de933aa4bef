import json
import shlex
from pathlib import Path
from types import SimpleNamespace

import pytest
import yaml

from proxy.documents.files import Document, InputError
from proxy.kube.access_review import Right
from proxy.kube.discovery import Resource
from proxy.kube.kyverno_handover import RETIRING, YIELDING
from proxy.kube.kyverno_presence import BINDINGS, controllers_of
from proxy.migration.keep_crds import with_crds_kept
from proxy.migration.kyverno_installation import HelmRelease, KyvernoInstallation, read_installation
from proxy.migration.plan import ReportSection
from proxy.migration.planner import compare
from proxy.migration.rights import DEFAULT_LOOKUP_RULES
from proxy.migration.roles import rules_allow
from proxy.migration.steps import Shell, Switch
from proxy.policy.options import CompileOptions
from tests.support.installed import MANIFESTS, crd
from tests.support.kyverno import configuration, controller
from tests.support.kyverno_stand_in import chart_objects, cluster_role, rule
from tests.support.reviews import label_policy, policy
from tests.tools.manifests import CHART, helm

RESOURCES = [
    Resource("", "v1", "namespaces", "Namespace", False, ("list",), ()),
    Resource("", "v1", "resourcequotas", "ResourceQuota", True, ("list",), ()),
    Resource("", "v1", "configmaps", "ConfigMap", True, ("list",), ()),
]


def installation(*, args=None, roles=(), namespaces=(), **data):
    objects = chart_objects()

    def of_kind(kind):
        return [each for each in objects if each["kind"] == kind]

    (config_map,), deployments = of_kind("ConfigMap"), of_kind("Deployment")
    config_map["data"] |= data
    deployments[0]["status"] = {"readyReplicas": 1}
    if args is not None:
        deployments[0]["spec"]["template"]["spec"]["containers"][0]["args"] = args
    return KyvernoInstallation(
        "kyverno",
        {role: each for each in deployments for role in controllers_of(each)},
        [configuration("resource-mutating", [{"name": "mutate.kyverno.svc-fail"}])],
        config_map,
        [*of_kind("ClusterRole"), *roles],
        of_kind("ClusterRoleBinding"),
        list(namespaces),
    )


def plan_for(*policies, **options):
    documents = [Document(each, f"{each['kind']}/{each['metadata']['name']}") for each in policies]
    return compare(installation(**options), documents, RESOURCES, CompileOptions())


def said(plan, section):
    return "\n".join("!" * each.settle_first + each.text for each in plan.differences if each.section is section)


def looking_up(path, name="looks", **options):
    context = [{"name": "found", "apiCall": {"urlPath": path}}]
    return policy(name, context=context, validate={"message": "{{ found }}", "deny": {}}, **options)


def exception(namespace):
    spec = {
        "exceptions": [{"policyName": "a", "ruleNames": ["*"]}],
        "match": {"any": [{"resources": {"kinds": ["Pod"]}}]},
    }
    metadata = {"name": f"in-{namespace}", "namespace": namespace}
    return {"apiVersion": "kyverno.io/v2", "kind": "PolicyException", "metadata": metadata, "spec": spec}


def test_only_the_exclusions_that_change_something_are_carried_over():
    plan = plan_for(label_policy(), excludeUsernames="ci, !ann", excludeGroups="system:nodes,ops")
    assert plan.values["exclude"] == {
        "namespaces": ["kyverno", "cni"],
        "resourceFilters": ["[ClusterRole,*,kyverno:admission-controller]", "[Pod,*,debug-*]"],
        "users": ["ci", "!ann"],
        "groups": ["ops"],
    }
    assert not any(each.settle_first for each in plan.differences)
    assert "[Node,*,*]" in plan_for(label_policy(kinds=["Node"])).values["exclude"]["resourceFilters"]


@pytest.mark.parametrize("webhooks", ["", "{}", "[]", '{"objectSelector": {}}'])
def test_kyvernos_webhooks_need_no_namespace_selector(webhooks):
    assert plan_for(webhooks=webhooks).values["exclude"]["namespaces"] == ["kyverno"]


def test_a_team_that_may_read_kyvernos_objects_cannot_pose_as_it():
    """Its annotations would choose the release that the printed steps uninstall."""
    subjects = [{"kind": "ServiceAccount", "name": "ci", "namespace": "shop"}]
    posing = controller()
    posing["metadata"]["annotations"] = {"meta.helm.sh/release-name": "cni", "meta.helm.sh/release-namespace": "cni"}
    stored = {
        BINDINGS: [{"metadata": {"name": "read-kyverno-reports"}, "subjects": subjects}],
        "/apis/apps/v1/namespaces/shop/deployments": [posing],
    }
    found = read_installation(SimpleNamespace(items=lambda path, **_: stored.get(path, [])))
    assert (found.namespace, found.release) == ("", None)


def test_an_annotation_cannot_become_a_flag_of_helms():
    annotations = {"meta.helm.sh/release-name": "--kube-token=x", "meta.helm.sh/release-namespace": "kyverno"}
    assert HelmRelease.of({"metadata": {"annotations": annotations}}) is None


def test_what_has_no_counterpart_is_named():
    selector = {"matchExpressions": [{"key": "spared", "operator": "DoesNotExist"}]}
    plan = plan_for(
        webhooks=json.dumps([{"namespaceSelector": selector, "objectSelector": {"matchLabels": {"a": "b"}}}]),
        namespaces=[{"metadata": {"name": "old", "labels": {"spared": ""}}}, {"metadata": {"name": "shop"}}],
        matchConditions=json.dumps([{"name": "no-leases", "expression": "true"}]),
        resourceFilters="[Pod]",
        excludeRoles="shop:deployer",
        defaultRegistry="registry.example",
        fromALaterRelease="x",
        args=["--forceFailurePolicyIgnore", "--webhookTimeout", "20", "-v=2"],
    )
    assert plan.values["exclude"] == {"namespaces": ["kyverno", "old"]}
    assert plan.values["extraArgs"] == ["--webhook-timeout=20s"]
    text = said(plan, ReportSection.EXCLUSIONS) + said(plan, ReportSection.SETTINGS)
    for part in (
        "!The objectSelector",
        "no-leases",
        '"[Pod]"',
        "!excludeRoles",
        "judges kube-node-lease",
        "!defaultRegistry",
    ):
        assert part in text
    assert "fromALaterRelease" in text and "!Kyverno has --forceFailurePolicyIgnore" in text
    with pytest.raises(InputError, match="webhooks is not JSON"):
        plan_for(webhooks="{")


@pytest.mark.parametrize(
    ("args", "expected"),
    [
        (["--enablePolicyException=true", "--exceptionNamespace=a"], ["a"]),
        (["--enablePolicyException=true", "--exceptionNamespace=*"], ["a", "b"]),
        (["--enablePolicyException=true"], None),
        (["--enablePolicyException=false", "--exceptionNamespace=*"], None),
    ],
)
def test_the_exceptions_that_count_go_on_counting(args, expected):
    assert plan_for(exception("a"), exception("b"), args=args).values.get("exceptionNamespaces") == expected


def test_rules_that_do_not_run_and_redacted_messages_are_listed():
    plan = plan_for(policy("later", validate={"fromALaterRelease": {}}), looking_up("/api/v1/pods"), label_policy())
    (line,) = said(plan, ReportSection.NOT_RUN).splitlines()
    assert line.startswith("!ClusterPolicy/later") and "refuses every request" in line
    assert said(plan, ReportSection.REDACTED).startswith("ClusterPolicy/looks")


def test_no_right_is_granted_that_kyverno_lacks_and_none_to_write():
    labelled = cluster_role(
        "ours", [rule("a.example", "as", "list")], {"rbac.kyverno.io/aggregate-to-admission-controller": "true"}
    )
    paths = ("/api/v1/namespaces/a/secrets/keys", "/apis/a.example/v1/as", "/apis/b.example/v1/bs", "/api/v1/pods")
    plan = plan_for(*(looking_up(path, f"p{index}") for index, path in enumerate(paths)), roles=[labelled])
    assert plan.values["rbac"] == {"kyvernoLabels": True}
    assert plan.values["lookups"]["extraRules"] == [
        rule("", "persistentvolumes", "get", "list", "watch"),
        rule("", "secrets", "get") | {"resourceNames": ["keys"]},
    ]
    assert "list bs.b.example in the cluster, which no ClusterRole" in said(plan, ReportSection.RIGHTS)


def test_a_labelled_role_that_writes_never_reaches_the_webhook():
    labels = {f"rbac.kyverno.io/aggregate-to-{each}-controller": "true" for each in ("admission", "background")}
    both = cluster_role("both", [rule("a.example", "as", "list", "create")], labels)
    generate = {"apiVersion": "v1", "kind": "ResourceQuota", "name": "a", "namespace": "a", "data": {}}
    values = plan_for(policy(kinds=["Namespace"], generate=generate), roles=[both]).values
    assert "rbac" not in values and rule("a.example", "as", "list") in values["lookups"]["extraRules"]
    assert rule("a.example", "as", "list", "create") in values["reconcile"]["rules"]


def test_registry_logins_that_stay_behind_are_named():
    credentials = {"secrets": ["login"], "providers": ["amazon"]}
    entry = {
        "name": "image",
        "imageRegistry": {"reference": "registry.example/a", "imageRegistryCredentials": credentials},
    }
    plan = plan_for(policy(context=[entry], validate={"deny": {}}))
    assert "!ClusterPolicy/rules signs in to a registry with the Secret login" in said(plan, ReportSection.RIGHTS)
    assert plan.values["registries"] == {"policySecrets": ["login"]}
    assert "--registry-credentials" in said(plan, ReportSection.SETTINGS) and not said(plan, ReportSection.NOT_RUN)


def test_the_table_of_default_rights_is_the_charts():
    installed = yaml.safe_load_all((MANIFESTS / "install.yaml").read_text())
    ours = ("admission-proxy", "admission-proxy:common-lookups")
    rules = [
        rule
        for each in installed
        if each["kind"] == "ClusterRole" and each["metadata"]["name"] in ours
        for rule in each["rules"]
    ]
    for each in DEFAULT_LOOKUP_RULES:
        for right in (
            Right(verb, each["apiGroups"][0], name, "") for verb in each["verbs"] for name in each["resources"]
        ):
            assert rules_allow(rules, right), right


def test_reconcile_is_turned_on_with_the_rights_that_policies_use(tmp_path):
    assert "reconcile" not in plan_for(label_policy()).values
    quota = {"apiVersion": "v1", "kind": "ResourceQuota", "name": "a", "namespace": "shop", "data": {"spec": {}}}
    plan = plan_for(
        policy("quota", kinds=["Namespace"], generate=quota),
        policy("teams", kinds=["ConfigMap"], namespace="shop", generate=quota),
    )
    assert plan.values["reconcile"] == {
        "enabled": True,
        "rules": [
            rule("", "resourcequotas", "get", "list", "watch", "create", "update", "patch", "delete"),
            rule("", "namespaces", "get", "list", "watch"),
        ],
        "tenantWrites": ["ResourceQuota"],
    }
    (tmp_path / "values.json").write_text(json.dumps(plan.values | {"rbac": {"kyvernoLabels": True}}))
    rendered = helm("template", "ours", CHART, f"--values={tmp_path / 'values.json'}")
    for part in ("--tenant-writes=ResourceQuota", "--exclude-namespace=cni", "aggregate-to-background-controller"):
        assert part in rendered.stdout


def patches(kyverno):
    steps = Switch(kyverno, plan_for(), Shell(Path("my config"), "a;b")).steps(["policies.kyverno.io"])
    commands = [shlex.split(command) for step in steps for command in step.commands + step.way_back]
    assert all("--kubeconfig=my config" in words for words in commands if words[0] != "sleep")
    return [json.loads(words[7])["data"] for words in commands if words[1:4] == ["-n", "kyverno", "patch"]]


def test_a_plan_that_is_made_halfway_has_the_same_edits_and_ways_back():
    own = {"name": "own", "expression": "request.name != 'it\\'s $(x)'"}
    first = patches(installation(matchConditions=json.dumps([own]), webhooks="[{}]"))
    assert [json.loads(*each.values()) for each in first] == [
        [own, YIELDING],
        [own],
        [{"objectSelector": {"matchExpressions": list(RETIRING)}}],
        [{}],
    ]
    assert patches(installation(**first[0], **first[2])) == first


def test_only_the_named_crds_change_in_a_release():
    kept, other = (yaml.safe_dump(crd("kyverno.io", kind, f"{kind.lower()}s")) for kind in ("Kept", "Other"))
    head = "---\n# Source: a.yaml\nkind: ConfigMap\ndata: {a: CustomResourceDefinition}\n---\n# Source: b.yaml\n"
    manifest = with_crds_kept(f"{head}{kept}---\n{other}", {"kepts.kyverno.io"})
    assert manifest.startswith(head) and manifest.endswith(f"\n---\n{other}")
    assert list(yaml.safe_load_all(manifest))[1]["metadata"]["annotations"] == {"helm.sh/resource-policy": "keep"}
    assert with_crds_kept(manifest, {"kepts.kyverno.io"}) == manifest
