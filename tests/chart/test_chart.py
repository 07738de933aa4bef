import argparse
import re
import tomllib

import pytest
import yaml

from proxy.cli.commands import serve, unregister
from proxy.cli.main import main
from proxy.policy.kind_registry import POLICY_KINDS
from tests.support.pki import Authority
from tests.support.proxy import write_documents
from tests.tools.manifests import CHART, NAME, generated, helm, render
from tests.tools.programs import ROOT

BACKGROUND = ("-scan", "-reconcile")
EVERY_OPTION = (
    "--set=name=second,shadow=true,hostNetwork=true,priorityClassName=high,serviceMonitor.enabled=true",
    "--set=image.repository=registry.example/proxy,image.digest=sha256:abc,image.pullSecrets={pull}",
    "--set=exceptionNamespaces={platform-*},allowEgress={https://*.example.com},extraArgs={--log-level=debug}",
    "--set=nodeSelector.pool=system,podLabels.team=platform,podAnnotations.note=text,tolerations[0].operator=Exists",
    "--set=networkPolicy.egress[0].ports[0].port=443,networkPolicy.webhookFrom[0].ipBlock.cidr=10.0.0.0/8",
)


def of_kind(objects, *kinds):
    return [each for each in objects if each["kind"] in kinds]


def pod_spec(objects, kind):
    """Of the webhook's Deployment, or of the Job."""
    [workload] = [each for each in of_kind(objects, kind) if not each["metadata"]["name"].endswith(BACKGROUND)]
    return workload["spec"]["template"]["spec"]


def test_generated_files_are_in_step():
    stale = [path.name for path, text in generated().items() if path.read_text() != text]
    assert not stale, "run `make manifests`"


def test_each_process_that_runs_policies_gets_the_registry_login_and_only_the_named_secrets():
    objects = render("--set=registries.credentialsSecret=pull,registries.policySecrets={key}")
    for deployment in of_kind(objects, "Deployment"):
        spec = deployment["spec"]["template"]["spec"]
        [mount] = [each for each in spec["containers"][0]["volumeMounts"] if each["name"] == "registries"]
        assert f"--registry-credentials={mount['mountPath']}/.dockerconfigjson" in spec["containers"][0]["args"]
        assert {"name": "registries", "secret": {"secretName": "pull"}} in spec["volumes"]
        [role] = [each for each in of_kind(objects, "Role") if each["metadata"]["name"] == spec["serviceAccountName"]]
        assert {"apiGroups": [""], "resources": ["secrets"], "resourceNames": ["key"], "verbs": ["get"]} in role[
            "rules"
        ]


@pytest.mark.parametrize("tag", ["20270104", "'0123456'", "v1.10"])
def test_the_images_tag_stays_as_written(tag, tmp_path):
    (tmp_path / "values.yaml").write_text(f"image: {{tag: {tag}}}")
    [container] = pod_spec(render(f"--values={tmp_path / 'values.yaml'}"), "Deployment")["containers"]
    assert container["image"] == f"{NAME}:" + tag.strip("'")


def test_every_pod_gets_the_labels_and_annotations_that_other_webhooks_may_demand():
    objects = render("--set=reconcile.enabled=true,podLabels.team=platform,podAnnotations.note=text")
    pods = [each["spec"]["template"]["metadata"] for each in of_kind(objects, "Deployment", "Job")]
    assert [(each["labels"]["team"], each["annotations"]["note"]) for each in pods] == [("platform", "text")] * 4
    assert len({each["labels"]["app.kubernetes.io/component"] for each in pods}) == 4


def test_labels_and_annotations_that_are_left_blank_add_nothing(tmp_path):
    (tmp_path / "values.yaml").write_text("podLabels:\npodAnnotations:\n")
    assert render("--set=reconcile.enabled=true", f"--values={tmp_path / 'values.yaml'}") == render(
        "--set=reconcile.enabled=true"
    )


def test_helm_lint_passes():
    helm("lint", "--strict", "--kube-version=1.34.0", CHART)


def test_the_chart_has_the_version_of_the_package():
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    assert yaml.safe_load((CHART / "Chart.yaml").read_text())["appVersion"] == version


def test_no_crd_is_rendered_without_a_look_at_the_cluster():
    assert not of_kind(render("--include-crds"), "CustomResourceDefinition")


def test_the_webhooks_roles_read_every_policy_kind_and_write_little():
    objects = render()
    bindings = of_kind(objects, "ClusterRoleBinding")
    bound = {each["roleRef"]["name"] for each in bindings if each["subjects"][0]["name"] == NAME}
    roles = [
        each
        for each in of_kind(objects, "ClusterRole")
        if each["metadata"]["name"] in bound or "admission-proxy/aggregate-to-lookups" in each["metadata"]["labels"]
    ]
    rules = [rule for role in roles for rule in role.get("rules", [])]
    grants = {
        (group, resource, verb, *rule.get("resourceNames", ()))
        for rule in rules
        for group in rule["apiGroups"]
        for resource in rule["resources"]
        for verb in rule["verbs"]
    }
    assert {(kind.group, kind.plural, "watch") for kind in POLICY_KINDS} <= grants
    assert not [each for each in grants if "*" in each or each[1] == "secrets"]
    assert {each[2] for each in grants if each[1] == "customresourcedefinitions"} == {"get", "list", "watch"}
    writes = {each for each in grants if each[2] not in ("get", "list", "watch") and each[3:] != (NAME,)}
    assert writes == {
        *((kind.group, f"{kind.plural}/status", "patch") for kind in POLICY_KINDS),
        ("", "events", "create"),
        ("authorization.k8s.io", "subjectaccessreviews", "create"),
    }


@pytest.mark.parametrize("source", ["own", "cert-manager", "secret"])
def test_the_commands_take_the_arguments_that_the_chart_gives(source):
    objects = render(*EVERY_OPTION, f"--set=certificate.source={source},certificate.secretName=mine")
    parsed = {}
    for kind, command in (("Deployment", serve), ("Job", unregister)):
        [container] = pod_spec(objects, kind)["containers"]
        assert container["image"] == "registry.example/proxy@sha256:abc"
        assert container["securityContext"]["readOnlyRootFilesystem"]
        parser = argparse.ArgumentParser()
        command.configure(parser)
        parsed[kind] = parser.parse_args(container["args"][1:])
        assert parsed[kind].install_name == "second"
    flags = parsed["Deployment"]
    assert (flags.shadow, flags.exception_namespace, flags.log_level) == (True, ["platform-*"], "debug")
    volumes = pod_spec(objects, "Deployment")["volumes"]
    mounted = [volume["secret"]["secretName"] for volume in volumes if "secret" in volume]
    assert mounted == {"own": [], "cert-manager": ["second-serving"], "secret": ["mine"]}[source]
    if source == "cert-manager":
        name = flags.inject_ca_from.removeprefix(f"{NAME}/")
        [spec] = [each["spec"] for each in of_kind(objects, "Certificate") if each["metadata"]["name"] == name]
        assert ([spec["secretName"]], spec["dnsNames"]) == (mounted, [f"second.{NAME}.svc"])


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        ("image.repo=x", "repo"),
        ("replicas=0", "replicas"),
        ("hostNetwork=true,ports.webhook=10250", "the kubelet listens there"),
        ("name=Not_A_Name", "name"),
        ("exclude.namespaces={2024}", "namespaces"),
        ("certificate.source=vault", "source"),
        ("certificate.source=secret", "certificate.secretName is required"),
    ],
)
def test_a_wrong_value_is_refused_by_name(value, cause):
    done = helm("template", CHART, "--kube-version=1.34.0", f"--set={value}", check=False)
    assert done.returncode == 1
    assert cause in done.stderr


@pytest.mark.parametrize(
    ("value", "port", "still_open"),
    [("shadow=false", 10250, {8443}), ("hostNetwork=true", 8443, set()), ("ports.webhook=9443", 9443, set())],
)
def test_the_webhooks_port_is_one_that_private_clusters_reach(value, port, still_open):
    objects = render(f"--set={value},serviceMonitor.enabled=true")
    own = {each["kind"]: each["spec"] for each in objects if each["metadata"]["name"] == NAME and "spec" in each}
    [container] = own["Deployment"]["template"]["spec"]["containers"]
    assert f"--listen=:{port}" in container["args"] and container["ports"][0]["containerPort"] == port
    assert {each["port"] for each in own["NetworkPolicy"]["ingress"][0]["ports"]} == {port, "webhook", *still_open}
    assert own["ServiceMonitor"]["endpoints"] == [{"port": "metrics", "honorLabels": True}]


def test_no_pod_names_a_user_since_openshift_assigns_one():
    for path in (ROOT / "k8s" / "install.yaml", *ROOT.glob("k8s/sidecar/*"), *CHART.glob("templates/*")):
        assert not re.search(r"(runAsUser|runAsGroup|fsGroup):", path.read_text()), path


def test_doctor_passes_the_sidecars_webhooks(tmp_path, capsys):
    sidecar = ROOT / "k8s" / "sidecar"
    (tmp_path / "ca.crt").write_bytes(Authority().pem)
    objects = render(
        f"--values={sidecar / 'webhook-values.yaml'}", f"--set-file=sidecar.caBundle={tmp_path / 'ca.crt'}"
    )
    write_documents(tmp_path / "webhooks.yaml", objects)
    main(["doctor", str(tmp_path / "webhooks.yaml"), str(sidecar)])
    assert capsys.readouterr().out == "8 webhooks audited: 0 faults, 0 warnings, 0 checks not made\n"
