"""What a real API server keeps from our webhooks, shown by its going through while no replica answers."""

import json

import pytest

from tests.support.cluster import Cluster
from tests.support.installed import MUTATING, Installed
from tests.support.reviews import config_map, pod, policy
from tests.support.waiting import eventually

pytestmark = pytest.mark.slow

# The second group stands in for the rights that the Node authorizer gives.
NODE = ("--as=system:node:one", "--as-group=system:nodes", "--as-group=system:masters")
API_SERVER = ("--as=system:apiserver", "--as-group=system:masters")
NOT_ON_DELETE = [{"key": "{{ request.operation || 'BACKGROUND' }}", "operator": "NotEquals", "value": "DELETE"}]
POLICIES = [
    policy("deny-pods", validate={"deny": {}}),
    policy("deny-settings", kinds=["ConfigMap"], preconditions=NOT_ON_DELETE, validate={"deny": {}}),
    policy("stamp", kinds=["Pod", "Secret"], mutate={"patchStrategicMerge": {"metadata": {"labels": {"a": "b"}}}}),
]
SECRET = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "key"}}
MIRROR = pod("static", nodeName="one")
MIRROR["metadata"]["annotations"] = {"kubernetes.io/config.mirror": "hash"}
POD_WRITES = {
    "create": ("create", "--filename=-"),
    "update": ("label", "pod", "web", "new=label"),
    "status": ("patch", "pod", "web", "--subresource=status", '--patch={"metadata": {"labels": {"new": "label"}}}'),
    "delete": ("delete", "pod", "web"),
}


@pytest.fixture(scope="module")
def outage(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("cluster")) as cluster, Installed(cluster) as installed:
        assert cluster.create(pod()).ok and cluster.create(config_map()).ok
        replica = installed.start()
        for each in POLICIES:
            installed.enforce(each)
        installed.wait_for_denial()
        eventually(lambda: not cluster.create(config_map("new"), dry_run=True).ok)
        eventually(lambda: "labels" in cluster.create(SECRET, dry_run=True).body["metadata"])
        assert "selfLink" not in cluster.create(SECRET, dry_run=True).body["metadata"]
        assert not any("tidy" in hook["name"] for hook in cluster.get(MUTATING)["webhooks"])
        replica.kill()
        yield cluster


@pytest.mark.parametrize("write", POD_WRITES)
def test_nodes_and_the_api_server_write_pods_where_nobody_else_can(outage, write):
    def attempt(*identity):
        return outage.kubectl(*POD_WRITES[write], "--dry-run=server", *identity, input=json.dumps(MIRROR), check=False)

    assert "failed calling webhook" in attempt().stderr
    for identity in (NODE, API_SERVER):
        done = attempt(*identity)
        assert done.returncode == 0, done.stderr


def test_a_delete_that_every_precondition_rules_out_goes_through(outage):
    assert "failed calling webhook" in outage.create(config_map("new"), dry_run=True).message
    assert outage.request("DELETE", outage.path_of(config_map())).ok
