"""What `http.Get` gives for each kind of reply, from a real server."""

import pytest

from tests.support.cel import validating
from tests.support.lookup_rig import recording_server, rig_for
from tests.support.reviews import pod


@pytest.fixture(scope="module")
def server():
    with recording_server(None) as running:
        yield running


async def decide(server, expression, *answers):
    replies = iter(answers)
    server.answer = lambda _: next(replies)
    async with rig_for(allow_egress=(server.url,)) as rig:
        rig.use(validating(f"cel.bind(reply, http.Get('{server.url}/'), {expression})"))
        return [await rig.decide(pod()) for _ in answers]


@pytest.mark.parametrize(
    ("answer", "expression"),
    [
        ((200, {"a": 1}), "reply == {'a': 1.0}"),
        ((200, [1]), "reply == [1.0]"),
        ((200, [1]), "reply.body == [1.0]"),
        ((200, {"body": "own"}), "reply.body == 'own'"),
        ((201, {"a": 1, "statusCode": 7}), "reply == {'a': 1.0, 'statusCode': 201} && type(reply.statusCode) == int"),
        ((404, {"error": "none"}), "reply.statusCode == 404 && reply.error == 'none'"),
        ((500, b"<html>"), "reply.statusCode == 500 && reply.body == null"),
    ],
)
async def test_a_reply_has_the_fields_that_the_policy_names(server, answer, expression):
    (decision,) = await decide(server, expression, answer)
    assert decision.allowed, decision.message


@pytest.mark.parametrize("expression", ["!has(reply.blocked)", "!reply.?body.?blocked.hasValue()"])
async def test_an_error_page_admits_nothing_for_a_policy_that_never_looks_at_the_status(server, expression):
    (decision,) = await decide(server, expression, (500, {"error": "down"}))
    assert "unavailable" in decision.message


async def test_an_error_status_is_not_kept(server):
    kept = {"Cache-Control": "max-age=600"}
    first, second = await decide(server, "reply.statusCode == 404", (404, {}, kept), (200, {}))
    assert (first.allowed, second.allowed) == (True, False)
