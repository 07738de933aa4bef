"""Resizes, scales and debug containers on objects that were stored before their policies."""

import pytest

from tests.support.cluster import Cluster
from tests.support.installed import Installed
from tests.support.reviews import deployment, policy, restricted_pod

STRATEGIC = "application/strategic-merge-patch+json"
WORSE = "adds or changes a violation"


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("cluster")) as own:
        yield own


@pytest.fixture(scope="module")
def product(cluster):
    with Installed(cluster) as installation:
        installation.start()
        yield installation


def stored(cluster, document):
    assert cluster.create(document).ok
    path = cluster.path_of(document)
    return lambda part, **spec: cluster.request("PATCH", f"{path}/{part}", {"spec": spec}, content_type=STRATEGIC)


def sized(name, cpu):
    return {"name": name, "image": "web:1", "resources": {"limits": {"cpu": cpu}, "requests": {"cpu": "100m"}}}


@pytest.mark.parametrize("kind", ["Pod", "Pod/resize"])
def test_a_resize_is_judged_by_what_it_changes(product, cluster, namespace, kind):
    patch = stored(cluster, restricted_pod(namespace=namespace, containers=[sized("big", "8"), sized("small", "1")]))
    limit = {"spec": {"containers": [{"resources": {"limits": {"cpu": "<=2"}}}]}}
    product.enforce(policy(namespace=namespace, kinds=[kind], validate={"pattern": limit}))
    assert patch("resize", containers=[sized("small", "2")]).ok
    assert WORSE in patch("resize", containers=[sized("small", "8")]).message
    assert WORSE in patch("resize", containers=[sized("big", "9")]).message
    assert patch("resize", containers=[sized("big", "2")]).ok


def test_a_scale_is_judged_by_what_it_changes(product, cluster, namespace):
    patch = stored(cluster, deployment(restricted_pod(namespace=namespace)))
    pattern = {"metadata": {"labels": {"absent": "?*"}}, "spec": {"replicas": "<=3"}}
    product.enforce(policy(namespace=namespace, kinds=["Deployment"], validate={"pattern": pattern}))
    assert patch("scale", replicas=3).ok
    assert WORSE in patch("scale", replicas=4).message
    assert patch("scale", replicas=0).ok


def test_a_debug_container_does_not_inherit_root(product, cluster, namespace):
    older = restricted_pod(namespace=namespace)
    older["spec"]["securityContext"]["runAsUser"] = 0
    context = older["spec"]["containers"][0]["securityContext"]
    patch = stored(cluster, older)
    product.enforce(policy(namespace=namespace, validate={"podSecurity": {"level": "restricted"}}))

    def debug(**own):
        container = {"name": "debug", "image": "shell:1", "securityContext": context | own}
        return patch("ephemeralcontainers", ephemeralContainers=[container])

    assert WORSE in debug().message
    assert debug(runAsUser=1000).ok
