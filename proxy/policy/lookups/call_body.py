"""The method and body of an `apiCall`, which are the same for the API server and for a service."""

from proxy.documents.fields import Fault, Field
from proxy.lang.template.placeholders import has_variables
from proxy.values.go.format import go_json
from proxy.values.json import Json


def call_method(api_call: Field) -> str:
    method = api_call["method"].choice("GET", "POST", default="GET")
    if method == "GET" and api_call["data"].value:
        raise api_call["data"].error("data needs method: POST")
    return method


def call_data(api_call: Field) -> list[tuple[str, Field]]:
    return [(fixed_key(item), item["value"]) for item in api_call["data"]]


def fixed_key(item: Field) -> str:
    key = item.only("key", "value")["key"].required()
    if has_variables(key.text()):
        raise key.error("a variable can fill a value, but not its key", Fault.UNSAFE)
    return key.text()


def encode_body(data: Json) -> bytes:
    return go_json(data).encode()
