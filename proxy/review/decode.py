"""From the bytes of an AdmissionReview to a request."""

import re
from typing import Final

import orjson

from proxy.model.request import MalformedRequest, Request
from proxy.review.allowance import LimitExceeded
from proxy.values.json import Json, type_name
from proxy.values.levels import next_level

API_VERSION: Final = "admission.k8s.io/v1"
ENVELOPE: Final = 4096
"""The start of a body, which holds its uid and namespace. No more is kept of one that is refused."""

_LONGEST_COUNTED: Final = 8 << 10
"""A longer body nearly always has too many brackets for their count to clear its depth."""
_UNREPRESENTABLE: Final = re.compile("surrogate|UTF-8|infinity")
_UID: Final = re.compile(rb'"uid"\s*:\s*"([\w.:-]{1,128})"')
_NAMESPACE: Final = re.compile(rb'"namespace"\s*:\s*"([^"]{0,63})')


class UnreadableObject(MalformedRequest):
    """Also answered with a denial. The API server passes on raw fields, such as a ControllerRevision's data, as is."""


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
    # Each level needs a bracket, so most reviews are cleared by a count. `replace` counts three times as fast as
    # `count`, since it searches with memchr.
    size = len(body)
    may_be_deep = size > _LONGEST_COUNTED or size - len(body.replace(b"{", b"").replace(b"[", b"")) > max_depth
    if may_be_deep and _deeper_than(review, max_depth):
        raise _too_deep(max_depth)
    return Request(raw)


def _deeper_than(value: Json, limit: int) -> bool:
    level = [value]
    for _ in range(limit):
        level = next_level(level)
        if not level:
            return False
    return any(type(member) in (dict, list) for member in level)


def _too_deep(limit: int) -> LimitExceeded:
    return LimitExceeded("max-depth", f"the review is nested more than {limit} levels deep")


def find_uid(body: bytes) -> str:
    """The uid of a review that is not parsed. The API server writes it before any object."""
    found = _UID.search(body, 0, ENVELOPE)
    return found[1].decode() if found else ""


def find_namespace(body: bytes) -> str:
    """The namespace of a review that is not parsed yet. It decides only whose turn it is and whose memory is taken."""
    # The requester writes the object, and could name another's namespace in it or push ours out with a long name.
    envelope = body[:ENVELOPE].partition(b'"object"')[0]
    if found := _NAMESPACE.search(envelope):
        return found[1].decode(errors="replace")
    return "(unknown)" if len(envelope) == ENVELOPE and b'"operation"' not in envelope else ""
