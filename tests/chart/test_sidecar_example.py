import yaml

from tests.tools.programs import ROOT


def test_only_the_control_plane_reaches_the_examples_webhook_port():
    policies = yaml.safe_load_all((ROOT / "k8s/sidecar/network-policy.yaml").read_text())
    [rule] = [rule for each in policies for rule in each["spec"].get("ingress", [])]
    assert rule.get("from") == [
        {"ipBlock": {"cidr": "192.0.2.0/24"}},
        {"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": "kube-system"}}},
    ]
