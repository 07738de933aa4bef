"""From a decision to the bytes of an AdmissionReview."""

from base64 import b64encode
from collections.abc import Iterable, Mapping, Sequence
from itertools import repeat
from operator import itemgetter
from typing import Final

import orjson

from proxy.review.review_memory import UNCOUNTED, ReviewClaim
from proxy.values.json import EMPTY, Json
from proxy.values.json_text import dump_json
from proxy.values.json_weight import weigh_unshared

_OPENING: Final = b'{"apiVersion":"admission.k8s.io/v1","kind":"AdmissionReview","response":'
_ALLOWED: Final = _OPENING + b'{"uid":%b,"allowed":true}}'

# Past the total, the API server cuts each warning short and drops the last ones without a word.
_WARNINGS_TOTAL: Final = 4096
_WARNING_CUT: Final = 256

_LONGEST_ESCAPE: Final = 6
_PATH: Final = itemgetter("path")
_OPERATION: Final = len('{"op":"replace","path":"","value":},')
_PATCH_COPIES: Final = 6
"""A patch is copied as base64, into its review, behind the HTTP head, and by TLS."""


def plain_admission(uid: str) -> bytes:
    return _ALLOWED % orjson.dumps(uid)


def answer(
    uid: str,
    allowed: bool,
    message: str = "",
    *,
    code: int = 400,
    status: Mapping[str, Json] = EMPTY,
    warnings: Iterable[str] = (),
    audit_annotations: Mapping[str, str] = EMPTY,
    patch: Sequence[Json] = (),
    claim: ReviewClaim | None = None,
) -> bytes:
    """With `claim`, raises LimitExceeded if there is no memory to write the patch."""
    response: dict[str, Json] = {"uid": uid, "allowed": allowed}
    if not allowed:
        response["status"] = {"status": "Failure", "message": message, "code": code, **status}
    elif patch:
        response["patchType"] = "JSONPatch"
        response["patch"] = b64encode(_patch_text(patch, claim)).decode()
    if warnings:
        response["warnings"] = deliverable_warnings(warnings)
    if audit_annotations:
        response["auditAnnotations"] = dict(audit_annotations)
    return b"%b%b}" % (_OPENING, orjson.dumps(response))


def written(value: Json, claim: ReviewClaim | None, copies: int) -> bytes:
    """JSON text. A rule can put one large value in many places, which is far larger written out than in memory."""
    return dump_json(value) if claim is None else _claimed(value, weigh_unshared(value, claim.most), claim, copies)


def _patch_text(patch: Sequence[Json], claim: ReviewClaim | None) -> bytes:
    """`written`, which need not weigh the maps of the operations."""
    if claim is None:
        return dump_json(patch)
    values = weigh_unshared(list(map(dict.get, patch, repeat("value"))), claim.most)
    paths = sum(map(len, map(_PATH, patch)))
    return _claimed(patch, values + paths + _OPERATION * len(patch), claim, _PATCH_COPIES)


def _claimed(value: Json, weight: int, claim: ReviewClaim, copies: int) -> bytes:
    if weight <= UNCOUNTED:
        return dump_json(value)
    claim.check_room(weight * _LONGEST_ESCAPE)
    text = dump_json(value)
    claim.take(len(text) * copies)
    return text


def deliverable_warnings(warnings: Iterable[str]) -> list[str]:
    """Warnings that the API server passes on. It drops one that holds a control character."""
    lines = [line for line in dict.fromkeys(map(_one_line, warnings)) if line]
    if sum(map(len, lines)) <= _WARNINGS_TOTAL:
        return lines
    lines = list(dict.fromkeys(map(_cut, lines)))
    room = _WARNINGS_TOTAL - len(f"and {len(lines)} more warnings")
    for count, line in enumerate(lines):
        room -= len(line)
        if room < 0:
            return [*lines[:count], f"and {len(lines) - count} more warnings"]
    return lines


def _one_line(text: str) -> str:
    text = " ".join(text[: _WARNINGS_TOTAL + 1].split())
    return text if text.isprintable() else "".join(char if char.isprintable() else "\ufffd" for char in text)


def _cut(line: str) -> str:
    return line if len(line) <= _WARNING_CUT else line[: _WARNING_CUT - 3] + "..."
