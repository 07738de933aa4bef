import pytest

from proxy.documents.files import Document
from proxy.lang.codegen import Source
from proxy.model.request import Request
from proxy.model.rule import Phase
from proxy.policy.options import CompileOptions
from proxy.sources.store import PolicyStore
from tests.support import reviews


@pytest.mark.parametrize("builds_ahead", [True, False])
async def test_the_first_deployment_generates_no_code_in_a_store_that_builds_ahead(builds_ahead, monkeypatch):
    store = PolicyStore(CompileOptions(), builds_ahead=builds_ahead)
    await store.replace("files", [Document(reviews.label_policy(), "policy.yaml")])
    generated, build = [], Source.build
    monkeypatch.setattr(Source, "build", lambda source: generated.append(source) or build(source))
    deployment = {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "web", "namespace": "default"}}

    assert store.current.policy_set.plan(Phase.VALIDATE, Request(reviews.review(deployment)["request"]))
    assert bool(generated) is not builds_ahead
