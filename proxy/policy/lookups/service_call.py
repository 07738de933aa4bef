"""`apiCall.service`: from a policy's fields to the call, with the refusals that are possible at load."""

from collections.abc import Callable
from functools import lru_cache
from typing import Final

from proxy.documents.fields import Fault, Field
from proxy.egress.rules.headers import HeaderRefused, check_header
from proxy.egress.rules.origins import EgressRules, Trust
from proxy.egress.rules.url import Origin, Url, UrlRefused, parse_url
from proxy.lang.template.nested import filled_text
from proxy.lang.template.placeholders import as_text, compile_value, has_variables, split_template
from proxy.lang.template.variables import Names
from proxy.model.lookup import ServiceCall
from proxy.model.scope import Scope
from proxy.policy.lookups.access import refused
from proxy.policy.lookups.call_body import call_data, call_method, encode_body, fixed_key
from proxy.policy.lookups.service_url import UrlTemplate
from proxy.policy.options import CompileOptions

_SETTING: Final = "--allow-egress"


def compile_service_call(
    api_call: Field, entry: str, names: Names, options: CompileOptions
) -> Callable[[Scope], ServiceCall]:
    """The caller traces it, and gives the marks to `Access.check_outgoing`."""
    service, method = _service_and_method(api_call)
    parts = split_template(service["url"], names)
    variables = [part.read for part in parts if not isinstance(part, str)]
    try:
        template = UrlTemplate([part if isinstance(part, str) else None for part in parts])
    except UrlRefused as error:
        raise service["url"].error(str(error), Fault.UNSAFE) from None
    _check_origin(service["url"], template.origin, options)
    headers = [(name, compile_value(value, names)) for name, value in _headers(service)]
    data = [(key, compile_value(value, names)) for key, value in call_data(api_call)]
    read_ca_bundle = compile_value(_ca_bundle(service), names)
    literal = template.origin is not None

    def build(scope: Scope) -> ServiceCall:
        try:
            url = template.fill([filled_text(read(scope), scope) for read in variables])
            sent = tuple([check_header(name, filled_text(read(scope), scope)) for name, read in headers])
        except (UrlRefused, HeaderRefused) as error:
            raise refused(entry, str(error)) from None
        if not literal:
            _check_variable_origin(url, entry, options)
        body = encode_body({key: read(scope) for key, read in data}) if method == "POST" else None
        return ServiceCall(str(url), literal, method, sent, body, as_text(read_ca_bundle(scope)))

    return build


def fixed_service_call(api_call: Field, options: CompileOptions) -> ServiceCall:
    """The call of a GlobalContextEntry, which holds no variables."""
    service, method = _service_and_method(api_call)
    url = check_service_url(service["url"], service["url"].text(), options)
    headers = tuple((name, value.text()) for name, value in _headers(service))
    body = encode_body({key: value.value for key, value in call_data(api_call)}) if method == "POST" else None
    return ServiceCall(url, True, method, headers, body, _ca_bundle(service).text())


def check_service_url(field: Field, text: str | None, options: CompileOptions) -> str:
    """At load: a URL that the author wrote out, as it is sent. None stands for one that is computed."""
    try:
        url = None if text is None else parse_url(text)
    except UrlRefused as error:
        raise field.error(str(error), Fault.UNSAFE) from None
    _check_origin(field, url.origin if url else None, options)
    return str(url or "")


@lru_cache(maxsize=8)
def _rules(allow: tuple[str, ...], strict: bool) -> EgressRules:
    return EgressRules(allow, strict)


def _check_origin(field: Field, origin: Origin | None, options: CompileOptions) -> None:
    if origin is None:
        if not options.allow_egress:
            raise field.error(
                f"a variable in the scheme, host or port needs {_SETTING} to list the origins that it may become",
                Fault.NEEDS_SETTING,
                _SETTING,
            )
    elif refusal := _rules(options.allow_egress, options.egress_strict).judge_origin(origin, Trust.AUTHOR):
        if refusal.allowable:
            raise field.error(f"{origin}: {refusal.reason}", Fault.NEEDS_SETTING, f"{_SETTING} {origin}")
        raise field.error(f"{origin} can never be called: {refusal.reason}", Fault.UNSAFE)


def _check_variable_origin(url: Url, entry: str, options: CompileOptions) -> None:
    """The guard refuses it too. Here it is also refused offline, where no guard runs."""
    if _rules(options.allow_egress, options.egress_strict).judge_origin(url.origin, Trust.ANYONE):
        raise refused(entry, f"its origin is not one that {_SETTING} allows")


def _service_and_method(api_call: Field) -> tuple[Field, str]:
    service = api_call["service"].only("url", "headers", "caBundle")
    service["url"].required().text()
    return service, call_method(api_call)


def _headers(service: Field) -> list[tuple[str, Field]]:
    headers = []
    for header in service["headers"]:
        name = fixed_key(header)
        value = Field(header["value"].text(), header["value"].path)
        try:
            check_header(name, "" if has_variables(value.value) else value.value)
        except HeaderRefused as error:
            raise header.error(str(error), Fault.UNSAFE) from None
        headers.append((name, value))
    return headers


def _ca_bundle(service: Field) -> Field:
    field = service["caBundle"]
    text = field.text()
    if text and not has_variables(text) and "-----BEGIN CERTIFICATE-----" not in text:
        raise field.error("expected certificates in PEM, not encoded again in base64")
    return Field(text, field.path)
