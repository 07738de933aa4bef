"""Decoded bytes that are not UTF-8 keep their identity."""

import hashlib
from base64 import b64encode

import pytest

from tests.support.engine import Engine, thing
from tests.support.reviews import policy

VALUES = [b"\xff", b"\xfe", b"\xe2\x82", "\ufffd".encode(), "é".encode() + b"\x80", "\U0010feff".encode()]


def holds(expression, **spec):
    deny = {
        "conditions": [{"key": f"{{{{ request.object.spec | {expression} }}}}", "operator": "Equals", "value": True}]
    }
    return {"fail": True, "pass": False}[Engine(policy(kinds=["Thing"], validate={"deny": deny})).status(thing(spec))]


@pytest.mark.parametrize("data", VALUES)
def test_they_equal_only_themselves_and_hash_as_bytes(data):
    given = b64encode(data).decode()
    for other in VALUES:
        assert holds("base64_decode(a) == base64_decode(b)", a=given, b=b64encode(other).decode()) is (other == data)
    assert holds("base64_encode(base64_decode(a)) == a", a=given)
    for name in ("md5", "sha1", "sha256"):
        assert holds(f"{name}(base64_decode(a)) == b", a=given, b=hashlib.new(name, data).hexdigest())
