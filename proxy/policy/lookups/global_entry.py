"""GlobalContextEntry: data that cluster-scoped policies share by name."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Final

from proxy.documents.fields import Fault, Field, FieldError, Problem
from proxy.lang.jmespath.compiler import compile_query
from proxy.lang.jmespath.errors import ExpressionError
from proxy.lang.template.placeholders import has_variables
from proxy.model.lookup import ApiCall, ApiPath, ServiceCall
from proxy.model.scope import Scope
from proxy.model.taint import FROM_CLUSTER, FROM_SECRET, FROM_SERVICE
from proxy.policy.lookups.api_path import PathRefused, check_parts, parse_api_path
from proxy.policy.lookups.call_body import call_data, call_method, encode_body
from proxy.policy.lookups.confinement import holds_secrets, refusal
from proxy.policy.metadata import check_whole
from proxy.policy.options import CompileOptions
from proxy.values.go.duration import parse_duration
from proxy.values.json import Json, text_at

DEFAULT_REFRESH: Final = "10m"


@dataclass(eq=False, slots=True)
class GlobalEntry:
    name: str
    document: Json
    source: ApiCall | ServiceCall | None = None
    """None if it has problems."""
    is_resource: bool = False
    """Whether its value is the items of a list, and not a whole reply."""
    refresh: float = 0.0
    """How long the reply of a call serves."""
    attempts: int = 1
    projections: dict[str, Callable[[Json, Scope], Json]] = field(default_factory=dict)
    problems: list[Problem] = field(default_factory=list)

    @property
    def key(self) -> str:
        return self.name

    @property
    def taint(self) -> int:
        if isinstance(self.source, ApiCall):
            return FROM_SECRET if holds_secrets(self.source.path) else FROM_CLUSTER
        return FROM_SERVICE


def compile_global_entry(document: Json, options: CompileOptions) -> GlobalEntry:
    entry = GlobalEntry(text_at(document, "metadata", "name"), document)
    try:
        root = Field(document)
        root["metadata"]["name"].required().text()
        check_whole(document)
        spec = root["spec"].only("kubernetesResource", "apiCall", "projections")
        if bool(spec["kubernetesResource"]) == bool(spec["apiCall"]):
            raise spec.error("exactly one of kubernetesResource and apiCall is required")
        for projection in spec["projections"]:
            _add_projection(entry, projection.only("name", "jmesPath"))
        if spec["apiCall"]:
            entry.source = _call(entry, spec["apiCall"], options)
        else:
            entry.is_resource = True
            entry.source = _resource(spec["kubernetesResource"], options)
    except FieldError as error:
        entry.problems.append(error.problem)
    return entry


def _add_projection(entry: GlobalEntry, projection: Field) -> None:
    name = projection["name"].required().text()
    if name in entry.projections:
        raise projection["name"].error(f'there is already a projection "{name}"')
    try:
        entry.projections[name] = compile_query(projection["jmesPath"].required().text())
    except ExpressionError as error:
        raise projection["jmesPath"].error(str(error)) from None


def _resource(resource: Field, options: CompileOptions) -> ApiCall:
    resource.only("group", "version", "resource", "namespace")
    path = ApiPath(
        resource["group"].text(),
        resource["version"].required().text(),
        resource["resource"].required().text(),
        resource["namespace"].text(),
    )
    return _authorized(resource, lambda: check_parts(path), "GET", None, options)


def _call(entry: GlobalEntry, call: Field, options: CompileOptions) -> ApiCall | ServiceCall:
    call.only("urlPath", "service", "method", "data", "refreshInterval", "retryLimit")
    if has_variables(call.value):
        raise call.error("a global entry serves every request, so it cannot hold variables")
    if bool(call["urlPath"].text()) == bool(call["service"]):
        raise call.error("exactly one of urlPath and service is required")
    nanoseconds = parse_duration(call["refreshInterval"].text(DEFAULT_REFRESH))
    if not nanoseconds or nanoseconds < 0:
        raise call["refreshInterval"].error('expected a duration above zero, such as "30s"')
    entry.refresh = nanoseconds / 1e9
    entry.attempts = call["retryLimit"].integer(3)
    if entry.attempts < 1:
        raise call["retryLimit"].error("expected 1 or more")
    if call["service"]:
        from proxy.policy.lookups.service_call import fixed_service_call

        return fixed_service_call(call, options)
    method = call_method(call)
    body = encode_body({key: value.value for key, value in call_data(call)}) if method == "POST" else None
    return _authorized(call["urlPath"], lambda: parse_api_path(call["urlPath"].text()), method, body, options)


def _authorized(
    place: Field, parse: Callable[[], ApiPath], method: str, body: bytes | None, options: CompileOptions
) -> ApiCall:
    try:
        path = parse()
    except PathRefused as error:
        raise place.error(str(error), Fault.UNSAFE) from None
    if reason := refusal(path, method, "", options.sidecar_namespace):
        raise place.error(reason, Fault.UNSAFE)
    return ApiCall(path, "", method, body)
