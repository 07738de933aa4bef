import orjson

from proxy.values.levels import next_level


def test_a_level_holds_every_value_and_item_and_no_key():
    level = orjson.loads('[{"a": 1, "b": {"c": 2}}, ["x", null, [3]], {}, "text", 1.5, true]')
    assert sorted(map(orjson.dumps, next_level(level))) == [b'"x"', b"1", b"[3]", b"null", b'{"c":2}']
