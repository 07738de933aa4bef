"""Offline, rules see a manifest as a real API server writes it into a review, apart from its defaults."""

import pytest
import yaml

from proxy.offline.requests import without_stray_namespace
from proxy.offline.static_discovery import StaticDiscovery
from proxy.schemas import defaults
from proxy.schemas.wire_form import wire_form
from proxy.values.kubernetes.workloads import TEMPLATE_PATHS
from tests.support.review_recorder import recorded_objects

MANIFESTS = """
apiVersion: batch/v1
kind: CronJob
metadata: {name: a, labels: {}, annotations: null}
spec:
  schedule: 0 6 * * *
  suspend: false
  jobTemplate:
    spec:
      template:
        spec:
          hostNetwork: false
          automountServiceAccountToken: false
          nodeName: ""
          tolerations: []
          volumes: [{name: a, emptyDir: {sizeLimit: 1024Mi}}]
          containers:
          - {name: bare, image: a, tty: false, env: [{name: A, value: ""}], securityContext: {privileged: false}}
          - name: sized
            ports: [{containerPort: 80, hostPort: 0}]
            resources: {limits: {cpu: 2, memory: 1.5Gi, ephemeral-storage: 1e3}, requests: {cpu: 0.5, memory: 1000k}}
---
{apiVersion: v1, kind: Secret, metadata: {name: a}, data: {kept: YQ==, replaced: YQ==}, stringData: {replaced: é}}
---
{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: a}, spec: {storageClassName: "", volumeName: ""}}
---
{apiVersion: v1, kind: ResourceQuota, metadata: {name: a}, spec: {hard: {pods: 10, requests.cpu: 1500m}}}
---
{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: a}}
---
{apiVersion: rbac.authorization.k8s.io/v1, kind: Role, metadata: {name: a}, rules: [{apiGroups: [""], resources: []}]}
---
{apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: {name: a}, spec: {ingress: [], egress: [{}]}}
---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: a}, spec: {replicas: 0, paused: false, selector: {}}}
"""
DEFAULTED = {
    *(
        "namespace",
        "managedFields",
        "finalizers",
        "type",
        "phase",
        "policyTypes",
        "volumeMode",
        "rollingUpdate",
        "protocol",
    ),
    *("concurrencyPolicy", "failedJobsHistoryLimit", "successfulJobsHistoryLimit", "revisionHistoryLimit"),
    *("progressDeadlineSeconds", "dnsPolicy", "restartPolicy", "schedulerName", "terminationGracePeriodSeconds"),
    *("imagePullPolicy", "terminationMessagePath", "terminationMessagePolicy"),
}


def without_defaults(value, owner=""):
    if type(value) is list:
        return [without_defaults(item) for item in value]
    if type(value) is not dict:
        return value
    defaulted = DEFAULTED | ({"securityContext"} if owner == "spec" else set())
    return {key: without_defaults(item, key) for key, item in value.items() if key not in defaulted}


@pytest.fixture(scope="module")
def send(cluster):
    with recorded_objects(cluster) as recorder:
        yield recorder


@pytest.mark.parametrize("manifest", list(yaml.safe_load_all(MANIFESTS)), ids=lambda manifest: manifest["kind"])
def test_a_manifest_is_encoded_as_the_api_server_does(send, manifest):
    real = without_defaults(send(manifest))
    assert wire_form(manifest) == real != manifest


def is_within(ours, real):
    if type(ours) is dict:
        return all(key in real and is_within(value, real[key]) for key, value in ours.items())
    return all(map(is_within, ours, real)) if type(ours) is list else ours == real


@pytest.mark.parametrize(("api_version", "kind"), [*defaults._OF_SPEC, ("v1", "Secret")])
def test_each_default_is_the_api_servers(send, api_version, kind):
    ports = {"ports": [{"port": 80}]} if kind == "Service" else {}
    body = {"spec": {"containers": [{"name": "a", "ports": [{"containerPort": 80}]}]}}
    for key in reversed(TEMPLATE_PATHS.get(kind, ())):
        body = {key: body}
    body = body if kind in TEMPLATE_PATHS else {} if kind == "Secret" else {"spec": ports}
    manifest = {"apiVersion": api_version, "kind": kind, "metadata": {"name": "a"}, **body}
    ours = defaults.with_defaults(manifest)
    assert ours != manifest and is_within(ours, send(manifest))


@pytest.mark.parametrize(
    "accounts", [{"serviceAccount": "old"}, {"serviceAccount": "old", "serviceAccountName": "new"}]
)
def test_the_older_field_names_the_account_and_a_volume_with_no_source_is_an_empty_dir(send, accounts):
    volumes = [{"name": "a", "emptyDir": None}, {"name": "b", "hostPath": {"path": "/b", "type": ""}}]
    spec = {"template": {"spec": {"containers": [{"name": "a"}], "volumes": volumes, **accounts}}}
    manifest = {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "a"}, "spec": spec}
    ours, real = (
        each["spec"]["template"]["spec"] for each in (defaults.with_defaults(wire_form(manifest)), send(manifest))
    )
    assert (ours["serviceAccountName"], ours["volumes"]) == (real["serviceAccountName"], real["volumes"])


def test_the_namespace_of_a_cluster_scoped_object_is_dropped(send):
    metadata = {"name": "a", "namespace": "default"}
    manifest = {"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole", "metadata": metadata}
    for each in (send(manifest), without_stray_namespace(manifest, StaticDiscovery())):
        assert each["metadata"].keys() - {"managedFields", "creationTimestamp"} == {"name"}
