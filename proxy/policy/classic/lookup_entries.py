"""The context entries that fetch: configMap, apiCall and globalReference."""

from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any
from weakref import ref

from proxy.documents.fields import Fault, Field
from proxy.lang.template.nested import filled_text
from proxy.lang.template.placeholders import compile_filter, compile_value, split_template
from proxy.model.errors import LookupFailed
from proxy.model.lookup import HOLE, ApiPath, LookupFailure
from proxy.model.scope import Reader, Scope
from proxy.policy.environment import Environment
from proxy.policy.lookups.access import Access, refused
from proxy.policy.lookups.api_path import NamesNothing, PathRefused, PathTemplate, check_parts, fill_path
from proxy.policy.lookups.call_body import call_data, call_method, encode_body
from proxy.values.json import Json

_Steps = tuple[Reader, Callable[[Any], Reader]]
"""Reading the variables of a call, and making it for them. `default` stands in only for a failure of the second."""


def compile_lookup_entry(entry: Field, name: str, env: Environment) -> Reader:
    """The reader of a context entry that has one of the three keys."""
    env.recorder.note_lookup(name)
    if entry["configMap"]:
        return _config_map(entry["configMap"].only("name", "namespace"), name, env)
    if entry["apiCall"]:
        return _api_call(
            entry["apiCall"].only("urlPath", "service", "method", "data", "jmesPath", "default"), name, env
        )
    return _global_reference(entry["globalReference"].only("name", "jmesPath"), name, env)


def _config_map(field: Field, entry: str, env: Environment) -> Reader:
    access = env.access
    fallback = access.home or "default"
    name_outline, read_name = _text(field["name"].required(), env)
    namespace_outline, read_namespace = _text(field["namespace"], env)
    outline = ApiPath("", "v1", "configmaps", namespace_outline or fallback, name_outline)
    fixed = HOLE not in name_outline + namespace_outline
    if fixed:
        try:
            check_parts(outline)
        except PathRefused as error:
            raise field.error(str(error), Fault.UNSAFE) from None
    access.check_api(field, outline)

    def final_path(scope: Scope) -> ApiPath:
        return ApiPath("", "v1", "configmaps", read_namespace(scope) or fallback, read_name(scope))

    def get_named(scope: Scope) -> Json:
        path, marks = scope.traced(final_path)
        access.check_outgoing(entry, marks)
        if not path.name:
            raise _names_nothing(entry)
        return access.read_api(scope, entry, path)

    get = access.getter(entry, outline) if fixed else get_named

    def read(scope: Scope) -> Json:
        found = get(scope)
        return {"data": found.get("data"), "metadata": found.get("metadata")}

    return read


def _api_call(field: Field, entry: str, env: Environment) -> Reader:
    if bool(field["urlPath"].text()) == bool(field["service"]):
        raise field.error("exactly one of urlPath and service is required")
    prepare, call_for = _service(field, entry, env) if field["service"] else _api_server(field, entry, env)
    select = _selection(field["jmesPath"], env)
    default = field["default"].value
    access = env.access

    def read(scope: Scope) -> Json:
        if scope.run.taint:
            inputs, marks = scope.traced(prepare)
        else:  # As is usual, so there are no earlier marks to set aside.
            inputs, marks = prepare(scope), scope.run.taint
        if marks:
            access.check_outgoing(entry, marks)
        try:
            value = call_for(inputs)(scope)
        except LookupFailed:
            if default is None:
                raise
            return default
        return select(value, scope) if select else value

    return read


def _service(field: Field, entry: str, env: Environment) -> _Steps:
    from proxy.policy.lookups.service_call import compile_service_call  # Few policies need it.

    access = env.access
    access.check_service(field["service"])
    prepare = compile_service_call(field, entry, env.names, env.options)
    return prepare, lambda call: lambda scope: access.call_service(scope, entry, call)


def _api_server(field: Field, entry: str, env: Environment) -> _Steps:
    access = env.access
    url = field["urlPath"]
    method = call_method(field)
    parts = split_template(url, env.names)
    variables = [part for part in parts if not isinstance(part, str)]
    text = "".join(part if isinstance(part, str) else HOLE for part in parts)
    try:
        template = PathTemplate(text, [variable.expression for variable in variables])
    except PathRefused as error:
        raise url.error(str(error), Fault.UNSAFE) from None
    access.check_api(url, template.outline, method)
    data = [(key, compile_value(value, env.names)) for key, value in call_data(field)]
    readers = [variable.read for variable in variables]

    def read_values(scope: Scope) -> tuple[str, ...]:
        values = []
        for read in readers:
            value = read(scope)
            values.append(filled_text(value, scope))
        return tuple(values)

    if method == "GET":
        return read_values, partial(_getter, ref(access), entry, template)

    def prepare(scope: Scope) -> tuple[tuple[str, ...], bytes]:
        return read_values(scope), encode_body({key: read(scope) for key, read in data})

    def call_for(inputs: tuple[tuple[str, ...], bytes]) -> Reader:
        return lambda scope: access.read_api(scope, entry, _filled(entry, template, inputs[0]), method, inputs[1])

    return prepare, call_for


@lru_cache(maxsize=2048)
def _getter(owner: ref[Access], entry: str, template: PathTemplate, values: tuple[str, ...]) -> Reader:
    """One bounded cache for all policies. The reference is weak so that it keeps no replaced policy alive."""
    access = owner()
    assert access is not None
    return access.getter(entry, _filled(entry, template, values))


def _filled(entry: str, template: PathTemplate, values: tuple[str, ...]) -> ApiPath:
    try:
        return fill_path(template, values)
    except PathRefused as error:
        raise refused(entry, str(error)) from None
    except NamesNothing:
        raise _names_nothing(entry) from None


def _global_reference(field: Field, entry: str, env: Environment) -> Reader:
    access = env.access
    access.check_global(field)
    _, read_name = _text(field["name"].required(), env)
    select = _selection(field["jmesPath"], env)

    def read(scope: Scope) -> Json:
        name, _, projection = read_name(scope).partition(".")
        value = access.read_global(scope, entry, name, projection)
        return select(value, scope) if select else value

    return read


def _selection(field: Field, env: Environment) -> Callable[[Json, Scope], Json] | None:
    return compile_filter(field, env.names) if field.text() else None


def _text(field: Field, env: Environment) -> tuple[str, Callable[[Scope], str]]:
    """The text with HOLE for each variable, and the reader of its final form."""
    parts = split_template(field, env.names) if field.text() else []
    outline = "".join(part if isinstance(part, str) else HOLE for part in parts)
    return outline, lambda scope: "".join(
        [p if isinstance(p, str) else filled_text(p.read(scope), scope) for p in parts]
    )


def _names_nothing(entry: str) -> LookupFailed:
    return LookupFailed(entry, LookupFailure.NOT_FOUND, "a variable is empty or does not fit its part of the path")
