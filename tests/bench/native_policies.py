"""The Pod Security rules as Kubernetes' own ValidatingAdmissionPolicies, and ours registered beside them."""

from contextlib import contextmanager

from proxy.documents.files import read_documents
from tests.support.installed import Installed
from tests.support.kube_objects import config_map
from tests.support.ports import free_port
from tests.support.waiting import eventually

_VERSION = "admissionregistration.k8s.io/v1"
_SHARED_FIELDS = ("matchConstraints", "matchConditions", "variables", "validations")


def bind_native_policies(cluster, rules, namespace):
    """Enforces each ValidatingPolicy of the set in one namespace, with its expressions unchanged. Gives their count."""
    policies = [document.value for document in read_documents(rules.cel)]
    for policy in policies:
        spec = {field: policy["spec"][field] for field in _SHARED_FIELDS if field in policy["spec"]}
        _bind(cluster, policy["metadata"]["name"], spec, namespace)
    _wait_until_in_force(cluster, namespace)
    return len(policies)


def _bind(cluster, name, spec, namespace):
    selected = {"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": namespace}}}
    binding = {"policyName": name, "validationActions": ["Deny"], "matchResources": selected}
    specs = {"ValidatingAdmissionPolicy": spec, "ValidatingAdmissionPolicyBinding": binding}
    common = {"apiVersion": _VERSION, "metadata": {"name": name}}
    return [cluster.apply(common | {"kind": kind, "spec": each}) for kind, each in specs.items()]


def _wait_until_in_force(cluster, namespace):
    """The API server takes in policies and bindings in the order of their writes, about once a second."""
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "resources": ["configmaps"], "operations": ["CREATE"]}
    spec = {"matchConstraints": {"resourceRules": [rule]}, "validations": [{"expression": "false"}]}
    last = _bind(cluster, "written-last", spec, namespace)
    eventually(lambda: "written-last" in cluster.create(config_map(namespace, "probe"), dry_run=True).message)
    for document in last:
        cluster.delete(document)


@contextmanager
def registered(bench, cluster, rules, namespace, others):
    """A default install with the classic policies, which the API server calls directly and not for `others`."""
    port = free_port()
    with Installed(cluster) as installed:
        flags = ("--register", f"--kubeconfig={installed.kubeconfig}", f"--service-port={port}")
        spared = (f"--exclude-namespace={each}" for each in others)
        with bench.serve(*flags, f"--listen=127.0.0.1:{port}", *spared, *rules.flags) as proxy:
            installed.wait_for_denial(namespace=namespace)
            yield proxy
