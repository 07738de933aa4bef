"""Which fields are passed over because the cluster's CRD filled them in."""

import pytest

from proxy.documents.files import Document
from proxy.kube.errors import ApiError
from proxy.policy.load import Loader
from proxy.policy.options import CompileOptions
from proxy.sources.cluster.crd_defaults import CrdDefaults
from tests.support.cel import mutating

TUNING = {"default": {}, "properties": {"level": {"default": 2}}}
SPEC = {"properties": {"tuning": TUNING, "evaluation": {"properties": {"eager": {"default": True}}}}}


class OneDefinition:
    def __init__(self, error=None):
        self.error, self.calls = error, 0

    async def request(self, method, path, accept=""):
        self.calls += 1
        if self.error:
            raise self.error
        version = {"name": "v1", "schema": {"openAPIV3Schema": {"properties": {"spec": SPEC}}}}
        return {"metadata": {"resourceVersion": "1"}, "spec": {"versions": [version]}}

    async def get_if_changed(self, path, accept, etag):
        raise self.error


async def problems(client, **spec):
    async def prepare(document):
        return Loader(CompileOptions()).prepare(document)

    prepared = await CrdDefaults(client).prepare(Document(mutating("Object{}", **spec), "test"), prepare)
    return [problem.field for problem in prepared.problems]


@pytest.mark.parametrize(
    ("spec", "refused"),
    [
        ({"tuning": {"level": 2}, "evaluation": {"eager": True}}, []),
        ({"tuning": {"level": 3}}, ["spec.tuning"]),
        ({"evaluation": {"eager": False}}, ["spec.evaluation.eager"]),
        ({"tuning": {"level": 2}, "evaluation": {"eagre": True}}, ["spec.evaluation.eagre"]),
    ],
)
async def test_only_the_default_itself_is_passed_over(spec, refused):
    assert await problems(OneDefinition(), **spec) == refused


async def test_a_policy_without_such_a_field_costs_no_call():
    client = OneDefinition()
    assert (await problems(client), client.calls) == ([], 0)


async def test_without_the_right_the_field_is_refused_and_an_outage_decides_nothing():
    assert await problems(OneDefinition(ApiError(403)), tuning={"level": 2}) == ["spec.tuning"]
    with pytest.raises(ApiError):
        await problems(OneDefinition(ApiError(500)), tuning={"level": 2})
