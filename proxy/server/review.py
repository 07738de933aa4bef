"""From the bytes of an AdmissionReview to a request."""

import re
from gc import get_referents
from typing import Final

import orjson

from proxy.model.request import MalformedRequest, Request
from proxy.values.data import Json, type_name

API_VERSION: Final = "admission.k8s.io/v1"
ENVELOPE: Final = 4096
"""The start of a body, which holds its uid and namespace. No more is kept of one that is refused."""

_NOT_OPENING: Final = bytes(set(range(256)) - set(b"{["))
_NOT_BEFORE_VALUE: Final = bytes(set(range(256)) - set(b"{[,:"))
_WINDOW: Final = 64 << 10
_UNREPRESENTABLE: Final = re.compile("surrogate|UTF-8|infinity")
_UID: Final = re.compile(rb'"uid"\s*:\s*"([\w.:-]{1,128})"')
_NAMESPACE: Final = re.compile(rb'"namespace"\s*:\s*"([^"]{0,63})')


class LimitExceeded(Exception):
    """A review that is answered with a denial, since an HTTP error would admit it under `failurePolicy: Ignore`."""

    def __init__(self, setting: str, message: str, code: int = 413) -> None:
        super().__init__(f"{message} ({setting})")
        self.setting = setting
        self.code = code


class UnreadableObject(MalformedRequest):
    """Also answered with a denial. The API server passes on raw fields, such as a ControllerRevision's data, as is."""


def count_values(body: bytes, enough: int) -> int:
    """At least the number of values and keys in JSON that is not parsed. A count above `enough` is exact."""
    most = 1 + len(body.translate(None, _NOT_BEFORE_VALUE))
    if most <= enough:
        return most
    plain = body.replace(b"\\\\", b"").replace(b'\\"', b"")
    outside, in_string = bytearray(), 0
    for start in range(0, len(plain), _WINDOW):
        pieces = plain[start : start + _WINDOW].split(b'"')
        # A quote stays for each string, so that a list of one is not taken for an empty one.
        outside += b'"' * in_string + b'"'.join(pieces[in_string::2]).translate(None, b" \t\r\n")
        in_string = (in_string + len(pieces) - 1) % 2
        outside += b'"' * in_string
    return 1 + len(outside.translate(None, _NOT_BEFORE_VALUE)) - outside.count(b"{}") - outside.count(b"[]")


def read_request(body: bytes, max_depth: int) -> Request:
    """Raises MalformedRequest or LimitExceeded."""
    try:
        review = orjson.loads(body)
    except orjson.JSONDecodeError as error:
        if "depth" in error.msg:
            raise _too_deep(max_depth) from None
        if _UNREPRESENTABLE.search(error.msg) and find_uid(body):
            raise UnreadableObject(f"the review holds text or a number that cannot be read: {error.msg}") from None
        raise MalformedRequest(f"the body is not JSON: {error}") from None
    if type(review) is not dict:
        raise MalformedRequest(f"the body is not an AdmissionReview: expected a map, found {type_name(review)}")
    if review.get("kind") != "AdmissionReview" or review.get("apiVersion") != API_VERSION:
        raise MalformedRequest(f"the body is not a review: kind must be AdmissionReview and apiVersion {API_VERSION}")
    raw = review.get("request")
    if raw is None:
        raise MalformedRequest("the AdmissionReview has no request")
    # Each level needs a bracket, so most reviews are cleared by a count.
    if len(body.translate(None, _NOT_OPENING)) > max_depth and _deeper_than(review, max_depth):
        raise _too_deep(max_depth)
    return Request(raw)


def _deeper_than(value: Json, limit: int) -> bool:
    level = [value]
    for _ in range(limit):
        # The members of every map and list of one level, in a single call that runs in C.
        level = get_referents(*level)
        if not level:
            return False
    return any(type(member) in (dict, list) for member in level)


def _too_deep(limit: int) -> LimitExceeded:
    return LimitExceeded("max-depth", f"the review is nested more than {limit} levels deep")


def find_uid(body: bytes) -> str:
    """The uid of a review that is not parsed. The API server writes it before any object."""
    found = _UID.search(body, 0, ENVELOPE)
    return found[1].decode() if found else ""


def find_namespace(body: bytes) -> bytes:
    """The namespace of a review that is not parsed yet. It decides only whose turn it is."""
    found = _NAMESPACE.search(body, 0, ENVELOPE)
    return found[1] if found else b""
