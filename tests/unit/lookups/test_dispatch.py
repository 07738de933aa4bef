"""Every type of lookup has a resolver, and none of them can write."""

from typing import NamedTuple, get_args
from unittest.mock import AsyncMock

import pytest

from proxy.kube.read_only_client import ReadOnlyClient
from proxy.lookups.resolver import Lookups
from proxy.lookups.settings import LookupSettings
from proxy.model.lookup import ApiCall, ApiPath, Lookup
from proxy.offline.file_lookups import FileLookups
from proxy.offline.static_discovery import StaticDiscovery

ACCESS_REVIEWS = ApiPath("authorization.k8s.io", "v1", "subjectaccessreviews")


class Unheard(NamedTuple):
    name: str


def served(client):
    return Lookups(LookupSettings(), client, AsyncMock())


async def test_every_type_of_lookup_has_a_resolver():
    for lookups in (served(None), served(AsyncMock()), FileLookups(StaticDiscovery(set()))):
        assert set(lookups._by_type) == set(get_args(Lookup))


async def test_an_unknown_type_of_lookup_is_an_error():
    for lookups in (served(None), served(AsyncMock())):
        with pytest.raises(TypeError, match="no resolver answers a Unheard"):
            await lookups.load(Unheard("a"), None, False)
    with pytest.raises(TypeError, match="no resolver answers a Unheard"):
        FileLookups(StaticDiscovery(set())).peek(Unheard("a"), None)


@pytest.mark.parametrize(
    ("method", "path"),
    [("POST", ApiPath("", "v1", "pods", "team")), ("DELETE", ApiPath("", "v1", "pods")), ("PUT", ACCESS_REVIEWS)],
)
async def test_the_client_of_lookups_sends_no_write(method, path):
    client = AsyncMock()
    with pytest.raises(PermissionError):
        await ReadOnlyClient(client).read(ApiCall(path, method=method))
    assert not client.mock_calls


async def test_the_client_of_lookups_posts_an_access_review():
    client = AsyncMock()
    await ReadOnlyClient(client).read(ApiCall(ACCESS_REVIEWS, method="POST", body=b"{}"))
    assert client.read.await_args.args[:2] == ("POST", "/apis/authorization.k8s.io/v1/subjectaccessreviews")
