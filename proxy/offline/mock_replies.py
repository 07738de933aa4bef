"""The answers that a test file gives for calls and for global context: `apiCallResponses`, `globalContextEntries`."""

from collections.abc import Callable
from typing import Final, NamedTuple

from proxy.documents.fields import Field
from proxy.egress.rules.url import UrlRefused, parse_url
from proxy.lang.jmespath.compiler import compile_query
from proxy.lang.jmespath.errors import ExpressionError
from proxy.lookups.services.statuses import failure_for, value_for
from proxy.model.errors import Abort, EvaluationError
from proxy.model.lookup import ApiCall, ApiPath, GlobalRead, Lookup, LookupFailure, Reply, ServiceCall
from proxy.model.scope import StandaloneScope
from proxy.offline.input_files import any_case
from proxy.policy.lookups.api_path import PathRefused, parse_api_path
from proxy.values.json import Json

_QUERY_TIMEOUT: Final = 30.0
_SOURCES: Final = ("data", "resources", "resourceFiles")


class _MockResponse(NamedTuple):
    status: int
    body: Json


class _MockEntry(NamedTuple):
    data: Json
    projections: dict[str, Json]


class MockReplies:
    def __init__(self) -> None:
        self._responses: dict[tuple[str | ApiPath, str], _MockResponse] = {}
        """By URL or API path, and by method. The empty method stands for any."""
        self._entries: dict[str, _MockEntry] = {}

    def add_response(self, field: Field) -> None:
        field = any_case(field, "url", "urlPath", "method", "response")
        url, path = field["url"].text().strip(), field["urlPath"].text().strip()
        if bool(url) == bool(path):
            raise field.error("needs exactly one of url, urlPath")
        try:
            target = str(parse_url(url)) if url else parse_api_path(path)
        except (UrlRefused, PathRefused) as error:
            raise field["url" if url else "urlPath"].error(str(error)) from None
        method = field["method"].text().strip().upper()
        if method not in ("", "GET", "POST"):
            raise field["method"].error("it must be GET or POST")
        response = any_case(field["response"].required(), "statusCode", "body")
        status = response["statusCode"].integer() or 200
        if not 100 <= status <= 599:
            raise response["statusCode"].error("it must be between 100 and 599")
        if (target, method) in self._responses:
            raise field.error("an earlier entry answers the same call")
        self._responses[target, method] = _MockResponse(status, response["body"].value)

    def add_entry(self, field: Field, read_files: Callable[[Field], list[Json]]) -> None:
        field = any_case(field, "name", *_SOURCES, "fieldPath", "projections")
        name = field["name"].required().text()
        if name in self._entries:
            raise field["name"].error(f'two entries are named "{name}"')
        if bool(field["data"]) == bool(field["resources"] or field["resourceFiles"]):
            raise field.error("needs either data, or resources or resourceFiles")
        data = field["data"].value
        if data is None:
            data = [each.mapping() for each in field["resources"]] + read_files(field["resourceFiles"])
        if field["fieldPath"].text():
            data = _search(field["fieldPath"], data)
        named = [any_case(each, "name", "path") for each in field["projections"]]
        projections = {each["name"].required().text(): _search(each["path"].required(), data) for each in named}
        # In Kyverno's CLI, an entry with projections is the map of them.
        self._entries[name] = _MockEntry(projections or data, projections)

    def answer(self, lookup: Lookup) -> Reply | None:
        """None for a lookup that the test says nothing about."""
        if isinstance(lookup, GlobalRead) and (entry := self._entries.get(lookup.name)):
            if lookup.projection and lookup.projection not in entry.projections:
                return Reply(failure=LookupFailure.NOT_FOUND, cause="the test's entry has no such projection")
            return Reply(entry.projections[lookup.projection] if lookup.projection else entry.data)
        if isinstance(lookup, ServiceCall) and (found := self._response(lookup.url, lookup.method)):
            return failure_for(found.status, any_status=lookup.any_status) or Reply(value_for(lookup, *found))
        if isinstance(lookup, ApiCall) and (found := self._response(lookup.path, lookup.method)):
            return failure_for(found.status, any_status=False) or Reply(found.body)
        return None

    def _response(self, target: str | ApiPath, method: str) -> _MockResponse | None:
        return self._responses.get((target, method)) or self._responses.get((target, ""))


def _search(field: Field, data: Json) -> Json:
    try:
        return compile_query(field.text())(data, StandaloneScope(_QUERY_TIMEOUT))
    except (ExpressionError, EvaluationError, Abort) as error:
        raise field.error(str(error)) from None
