"""A custom resource's list keys, read from a real cluster under the chart's ServiceAccount."""

from tests.support.cluster import Cluster
from tests.support.installed import Installed
from tests.support.waiting import eventually
from tests.unit.policy.cel.test_custom_list_keys import DEFINITION, EAST, WEST, configuring, router


def test_lists_merge_by_the_keys_of_the_stored_definition(tmp_path):
    with Cluster(tmp_path) as cluster, Installed(cluster) as product:
        cluster.apply(DEFINITION)
        product.start()
        product.enforce(configuring(f"routes: [{EAST | {'via': 'x'}}]"))

        def routes():
            return cluster.create(router({"routes": [EAST, WEST]}), dry_run=True).body.get("spec", {}).get("routes")

        eventually(lambda: routes() == [EAST | {"via": "x"}, WEST])
