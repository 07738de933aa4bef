"""The CEL kinds, stored in a real cluster and enforced through the webhooks that the product registers."""

import pytest

from tests.support.cel import exception, mutating, saying, validating
from tests.support.cluster import Cluster
from tests.support.installed import MUTATING, Installed
from tests.support.reviews import deployment, pod
from tests.support.waiting import eventually


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("cluster")) as own:
        yield own


def test_every_kind_works_from_the_cluster(cluster, namespace):
    with Installed(cluster) as product:
        product.start("--exception-namespace=default")
        check = {"expression": "has(object.metadata.?labels.team)", "message": "a team is needed"}
        product.enforce(validating(check))
        product.wait_for_denial("a team is needed")
        assert product.try_pod(labels={"team": "a"}).ok
        assert "a team is needed" in cluster.create(deployment(pod()), dry_run=True).message
        controllers = {"daemonsets", "deployments", "statefulsets", "jobs", "cronjobs"}
        assert product.resources() == {"pods", "pods/ephemeralcontainers", "pods/resize", *controllers}

        product.store(exception("object.metadata.name == 'legacy'"))
        eventually(lambda: product.try_pod(name="legacy").ok)
        assert not product.try_pod().ok

        labelling = "Object{metadata: Object.metadata{labels: {'team': namespaceObject.metadata.name}}}"
        product.enforce({**mutating(labelling, name="label"), "apiVersion": "policies.kyverno.io/v1alpha1"})
        assert eventually(lambda: product.try_pod().body["metadata"].get("labels")) == {"team": "default"}
        assert "pods" in product.resources("mutate.fail", MUTATING)

        product.enforce(mutating("[JSONPatch{op: 'add', path: '/spec/hostname', value: 'h'}]", namespace=namespace))
        product.enforce(saying("'host ' + object.spec.?hostname.orValue('')", namespace=namespace))
        product.wait_for_denial("host h", namespace)
        assert "hostname" not in product.try_pod().body["spec"]

        refusal = cluster.create(validating("1 +", name="broken"), dry_run=True).message
        assert "column 4: expected a value" in refusal
        product.remove_policies()
        eventually(lambda: not product.hooks() and not product.hooks(MUTATING))
