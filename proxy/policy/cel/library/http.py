"""Kyverno's `http` library."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import ClassVar, Final

from proxy.documents.fields import Fault
from proxy.egress.rules.headers import HeaderRefused, check_header
from proxy.egress.rules.origins import EgressRules, Trust
from proxy.egress.rules.url import UrlRefused
from proxy.lang.cel.doubles import with_doubles
from proxy.lang.cel.library.export import to_json
from proxy.lang.cel.overloads import Library
from proxy.lang.cel.pieces import text_pieces
from proxy.lang.cel.tree import CelNode, Op
from proxy.lang.cel.values import Value, no_overload
from proxy.model.lookup import ServiceCall
from proxy.model.scope import Scope
from proxy.policy.cel.library.call_site import CallSite, text_pairs
from proxy.policy.lookups.access import refused
from proxy.policy.lookups.call_body import encode_body
from proxy.policy.lookups.service_call import check_service_url
from proxy.policy.lookups.service_url import UrlTemplate
from proxy.values.json import EMPTY, Json

_MOST_PIECES: Final = 256
_BODY: Final = re.compile(r"""\.\??\s*body\b|\[\??\s*['"]body['"]""")


@dataclass(frozen=True, slots=True)
class HttpClient:
    cel_name: ClassVar[str] = "http"

    ca_bundle: str = ""


def http_overloads(site: CallSite, method: str) -> Library:
    library = Library()
    site.env.access.check_service(site.field)
    if method == "Client":
        library.add(method, (HttpClient, str), HttpClient, lambda _, ca_bundle: HttpClient(ca_bundle))
        return library
    if len(site.arguments) < 2 or site.arguments[1].kind not in (str, object):
        raise site.field.error(f"http.{method} takes a URL first")
    call = _HttpCall(site, site.arguments)
    parameters, run = ((HttpClient, list), call.get) if method == "Get" else ((HttpClient, list, object), call.post)
    library.add(method, parameters, object, run, fetches=True)
    library.add(method, (*parameters, dict), object, run, fetches=True)
    return library


def _url_pieces(node: CelNode) -> Iterator[CelNode]:
    """A URL that a variable puts together is read as if it were written in place."""
    for piece in text_pieces(node):
        if piece.op is Op.VARIABLE and piece.kind is str and not piece.fetches:
            yield from _url_pieces(piece.value.definition)
        elif piece.op is not Op.CONST or piece.value:
            yield piece


class _HttpCall:
    """In `'https://host/users/' + name` the name fills only its own part of the URL."""

    def __init__(self, site: CallSite, arguments: list[CelNode]) -> None:
        self._site = site
        texts = "\n".join(_expressions(site.env.policy.document.get("spec")))
        self._reads_status = "statusCode" in texts
        self._reads_body = _BODY.search(texts) is not None
        pieces = list(islice(_url_pieces(arguments[1]), _MOST_PIECES + 1))
        if len(pieces) > _MOST_PIECES:
            raise site.field.error(f"a URL is put together from at most {_MOST_PIECES} pieces")
        computed = [piece for piece in pieces if piece.op is not Op.CONST]
        self._literal = not computed
        try:
            self._template = UrlTemplate([piece.value if piece.op is Op.CONST else None for piece in pieces])
        except UrlRefused as error:
            raise site.field.error(str(error), Fault.UNSAFE) from None
        origin, options = self._template.origin, site.env.options
        if origin is not None:
            check_service_url(site.field, str(origin), options)
        self._rules = EgressRules(options.allow_egress, options.egress_strict)
        if computed and (self._rules.judge_origin(origin, Trust.ANYONE) if origin else not options.allow_egress):
            raise site.field.error(
                "a URL that is not a literal needs --allow-egress to list the origins that it may have",
                Fault.NEEDS_SETTING,
                f"--allow-egress {origin or ''}".strip(),
            )
        arguments[1] = CelNode(Op.LIST, list, (False,) * len(computed), *computed)

    def get(self, scope: Scope, client: HttpClient, values: list[Value], headers: Value = EMPTY) -> Value:
        return self._send(scope, client, values, headers, None)

    def post(self, scope: Scope, client: HttpClient, values: list[Value], data: Value, headers: Value = EMPTY) -> Value:
        return self._send(scope, client, values, headers, encode_body(to_json(scope, data)))

    def _send(self, scope: Scope, client: HttpClient, values: list[Value], headers: Value, body: bytes | None) -> Value:
        env, _, entry, _ = self._site
        self._site.check_outgoing(scope)
        if not all(type(value) is str for value in values):
            raise no_overload("a URL", *values)
        try:
            url = self._template.fill(values)
            sent = tuple([check_header(*header) for header in text_pairs("a header", headers)])
        except (UrlRefused, HeaderRefused) as error:
            raise refused(entry, str(error)) from None
        if not self._literal and self._rules.judge_origin(url.origin, Trust.ANYONE):
            raise refused(entry, "its origin is not one that --allow-egress allows")
        method = "GET" if body is None else "POST"
        call = ServiceCall(str(url), self._literal, method, sent, body, client.ca_bundle, any_status=self._reads_status)
        reply = env.access.call_service(scope, entry, call)
        # A loop may make the same call for each element.
        return scope.run.service_value(call, lambda: self._value(scope, reply))

    def _value(self, scope: Scope, reply: Json) -> Value:
        """Kyverno adds `statusCode` to every reply, and puts one that is no map under `body`.

        We do so for a policy that names those fields. To one that does not, an error page would read as an answer that
        lacks the field it looks for, and that often admits the request.
        """
        body = with_doubles(scope, reply["body"] if self._reads_status else reply)
        if not (self._reads_status or self._reads_body):
            return body
        fields = body if type(body) is dict else {}
        wrapped = {"body": body} if self._reads_body or fields is not body else {}
        return wrapped | fields | ({"statusCode": reply["statusCode"]} if self._reads_status else {})


def _expressions(value: Json, key: str = "") -> Iterator[str]:
    if type(value) is str and key.lower().endswith("expression"):
        yield value
    elif type(value) is list:
        for item in value:
            yield from _expressions(item)
    elif type(value) is dict:
        for name, item in value.items():
            yield from _expressions(item, name)
