import asyncio

import pytest

from proxy.kube.errors import ApiError
from proxy.scan.report import ObjectReport
from proxy.scan.report_store import ReportStore, StoredReport
from proxy.scan.settings import ScanSettings
from tests.support.waiting import soon
from tests.unit.scan.test_report import POD, STYLE, result, written


class Vanishing:
    """An API server whose one report is deleted just after it is read."""

    def __init__(self, report):
        self.report, self.calls = report, []

    async def request(self, method, path, body=None):
        self.calls.append(method)
        if method == "POST":
            return body
        if self.report is None:
            raise ApiError(404)
        found, self.report = self.report, None
        return found


async def test_a_report_that_goes_between_its_read_and_its_update_is_no_failure():
    client = Vanishing(earlier := written(None, 100, result("a", "fail", "old")))
    store = ReportStore(client, ScanSettings(), STYLE, lambda subject: None)
    store.observed((POD.namespace, STYLE.name_for(POD.uid)), StoredReport.of(earlier))
    store.keep(ObjectReport(POD, [result("a", "fail", "new")]), is_urgent=True)
    writing = asyncio.create_task(store._queue.run())
    await soon(lambda: not store.waiting)
    writing.cancel()
    assert (client.calls, store.problem) == (["GET", "PUT", "POST"], "")


class Recording:
    """An API server that stores each report as version 20."""

    def __init__(self):
        self.calls, self.listed = [], {"metadata": {"resourceVersion": "10"}, "items": []}

    async def request(self, method, path, body=None):
        self.calls.append(method)
        self.report = body and body | {"metadata": body["metadata"] | {"resourceVersion": "20"}}
        return self.report

    async def list_pages(self, path, **_):
        yield self.listed


@pytest.mark.parametrize("news", ["a list", "an event"])
async def test_news_from_before_our_write_does_not_have_the_report_deleted(news):
    client, tampered = Recording(), []
    store = ReportStore(client, ScanSettings(), STYLE, tampered.append)
    store.keep(ObjectReport(POD, [result("a", "fail", "new")]), is_urgent=True)
    writing = asyncio.create_task(store._queue.run())
    await soon(lambda: not store.waiting)
    watch, report = next(each for each in store._watches if each.kind.namespaced), client.report

    def deleted_at(version):
        return {"type": "DELETED", "object": report | {"metadata": report["metadata"] | {"resourceVersion": version}}}

    if news == "a list":
        await watch._list()
    else:
        watch._apply(deleted_at("10"))
    watch._apply({"type": "ADDED", "object": report})
    await soon(lambda: not store.waiting)
    writing.cancel()
    assert (client.calls, tampered) == (["POST"], [])
    watch._apply(deleted_at("21"))
    assert tampered == [POD]
