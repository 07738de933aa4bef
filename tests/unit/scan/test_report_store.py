import asyncio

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
