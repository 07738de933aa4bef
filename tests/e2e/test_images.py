"""Image policies on a real API server: digests pinned at admission, and stored objects scanned."""

import pytest

from tests.e2e.test_scan import once, within
from tests.support.cluster import Cluster
from tests.support.installed import MUTATING, Installed
from tests.support.pki import new_key
from tests.support.registry import Registry, cosign_key, image_policy, pod_of, verifying, with_key
from tests.support.reports import findings_in
from tests.support.waiting import eventually

pytestmark = pytest.mark.slow


def test_images_are_pinned_denied_and_scanned(tmp_path):
    key = new_key()
    with Registry() as registry, Cluster(tmp_path / "cluster") as cluster, Installed(cluster) as product:
        digest, allowed = registry.signed("app", key), f"--allow-egress={registry.url}"
        signed, unsigned = f"{registry.host}/app:v1", f"{registry.host}/other@{registry.push('other')}"
        cluster.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "team"}})
        cluster.apply(
            {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "default", "namespace": "team"}}
        )
        for name, image in (("good", f"{signed}@{digest}"), ("bad", unsigned)):
            cluster.apply(pod_of(image, name=name, namespace="team"))
        options = {"match": within("team", "Pod"), "spec": {"background": True}}
        policies = [
            verifying(f"{registry.host}/*", with_key(key), policy=options),
            image_policy(f"{registry.host}/*", {"ci": cosign_key(key)}),
        ]
        done = once(cluster, tmp_path, policies, allowed, "--rule-timeout=30s")
        assert done.returncode == 0, done.stderr
        assert findings_in(cluster, "team")["Pod/bad"] == ["images fail", "rules fail"]
        assert not any("fail" in each for each in findings_in(cluster, "team").get("Pod/good", ()))

        def attempt(image):
            return cluster.create(pod_of(image, namespace="team"), dry_run=True)

        product.start(allowed)
        for policy in policies:
            product.store(policy)
            eventually(lambda: "no signatures found" in attempt(unsigned).message)
            eventually(lambda: cluster.get(MUTATING)["webhooks"] and attempt(signed).ok)
            assert attempt(signed).body["spec"]["containers"][0]["image"] == f"{signed}@{digest}"
            cluster.kubectl("delete", policy["kind"], policy["metadata"]["name"])
            eventually(lambda: attempt(unsigned).ok)
