"""Reading the neighbour's answer as strictly as the API server would."""

from base64 import b64decode
from collections.abc import Callable
from typing import Final, NamedTuple

import orjson

from proxy.documents.fields import Field, FieldError
from proxy.model.errors import EvaluationError
from proxy.review.decode import API_VERSION
from proxy.rules.patch.json_patch import apply_patch
from proxy.values.json import Json


class UpstreamFailed(Exception):
    """`kind` is for the requester and `cause` for the log. Neither holds any of the neighbour's bytes."""

    def __init__(self, kind: str, cause: str = "", *, is_denial: bool = False) -> None:
        super().__init__(kind)
        self.kind = kind
        self.cause = cause
        self.is_denial = is_denial
        """The answer said no to this request, so no failure policy admits it."""


class UpstreamVerdict(NamedTuple):
    allowed: bool
    message: str
    code: int
    status: dict[str, Json]
    """The `reason` and `details` of a denial."""
    warnings: list[str]
    audit_annotations: dict[str, str]
    patch: list[Json]


_PLAIN_ADMISSION: Final = UpstreamVerdict(True, "", 400, {}, [], {}, [])


def read_verdict(body: bytes, uid: str, parse: Callable[[bytes], Json], *, may_patch: bool) -> UpstreamVerdict:
    try:
        document = parse(body)
    except orjson.JSONDecodeError:
        raise invalid("it is not JSON") from None
    # Most answers hold only `uid` and `allowed`. To Python 1 equals true, and to the API server it does not.
    plain = {"apiVersion": API_VERSION, "kind": "AdmissionReview", "response": {"uid": uid, "allowed": True}}
    if document == plain and document["response"]["allowed"] is True:
        return _PLAIN_ADMISSION
    review, is_denial = Field(document), False
    try:
        if review["kind"].value != "AdmissionReview" or review["apiVersion"].value != API_VERSION:
            raise invalid(f"it is not an AdmissionReview of {API_VERSION}")
        response = review["response"].required()
        if response["uid"].text() != uid:
            raise invalid("its uid is not the request's")
        is_denial = response["allowed"].value is False
        status, annotations = response["status"], response["auditAnnotations"]
        if not all(type(value) is str for value in annotations.mapping().values()):
            raise annotations.error("expected a map of strings")
        return UpstreamVerdict(
            response["allowed"].flag(),
            status["message"].text(),
            status["code"].integer() if 400 <= status["code"].integer() < 600 else 400,
            _reason_and_details(status),
            response["warnings"].texts(),
            annotations.mapping(),
            [] if is_denial else _read_patch(response, parse, may_patch),
        )
    except FieldError as error:
        raise invalid(str(error), is_denial=is_denial) from None


def patched(document: Json, operations: list[Json]) -> Json:
    try:
        result = apply_patch(document, operations, api_server=True)
    except EvaluationError as error:
        raise UpstreamFailed("its patch does not apply", error.kind) from None
    if type(document) is not dict or type(result) is not dict:
        raise UpstreamFailed("its patch does not apply", "there is no object before or after it")
    return result


def _reason_and_details(status: Field) -> dict[str, Json]:
    """Rebuilt field by field: one that the API server could not decode would turn the denial into a failed call."""
    if "reason" not in status.mapping() and "details" not in status.mapping():
        return {}
    details = status["details"]
    causes = [_texts(cause, "reason", "message", "field") for cause in details["causes"]]
    kept = _texts(details, "name", "group", "kind", "uid") | ({"causes": causes} if causes else {})
    return _texts(status, "reason") | ({"details": kept} if kept else {})


def _texts(field: Field, *keys: str) -> dict[str, Json]:
    return {key: text for key in keys if (text := field[key].text())}


def _read_patch(response: Field, parse: Callable[[bytes], Json], may_patch: bool) -> list[Json]:
    encoded, kind = response["patch"].text(), response["patchType"].text()
    if not encoded and not kind:
        return []
    if not may_patch:
        raise invalid("a validating webhook cannot send a patch")
    if not encoded or kind != "JSONPatch":
        raise invalid("a patch needs both patch and patchType: JSONPatch")
    try:
        # Go passes over line breaks in base64, and reads null as a patch of no operations.
        operations = parse(b64decode(encoded.replace("\n", "").replace("\r", ""), validate=True))
    except ValueError:
        raise invalid("its patch is not JSON in base64") from None
    return [operation.value for operation in Field(operations, ("response", "patch"))]


def invalid(cause: str, *, is_denial: bool = False) -> UpstreamFailed:
    return UpstreamFailed("its answer is not valid", cause, is_denial=is_denial)
