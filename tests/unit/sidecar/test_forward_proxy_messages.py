import pytest

from proxy.sidecar.forward_proxy.messages import ChunkedBody, Malformed, read_request_head, response_head_for_client


def test_any_method_passes_and_an_offer_to_upgrade_keeps_its_body():
    head = read_request_head(
        b"BAN http://a/ HTTP/1.1\r\nConnection: Upgrade\r\nUpgrade: h2c\r\nContent-Length: 2\r\n\r\n"
    )
    assert (head.method, head.body_length) == ("BAN", 2)


@pytest.mark.parametrize(
    "head",
    [
        b"GET  http://a/ HTTP/1.1",
        b"GET http://a/\nA:b HTTP/1.1",
        b"GET http://a/ HTTP/2.0",
        b"GET http://a/ HTTP/1.1\r\nA: b\rC: d",
        b"GET http://a/ HTTP/1.1\r\nA: \0",
        b"GET http://a/ HTTP/1.1\r\n: b",
        b"GET http://a/ HTTP/1.1\r\nA:\r\n folded",
        b"GET http://a/ HTTP/1.1\r\nA: b\r\n\nGET / HTTP/1.1\r\nC: d",
        b"PUT http://a/ HTTP/1.1\r\nContent-Length: 1\r\nContent-Length: 1",
        b"PUT http://a/ HTTP/1.1\r\nContent-Length:",
        b"PUT http://a/ HTTP/1.1\r\nTransfer-Encoding: gzip, chunked",
        b"PUT http://a/ HTTP/1.1\r\nTransfer-Encoding:\r\nContent-Length: 1",
    ],
)
def test_an_unclear_request_is_refused(head):
    with pytest.raises(Malformed):
        read_request_head(head + b"\r\n\r\n")


@pytest.mark.parametrize("status", [b"200", b"200 ", b"404 Nicht gef\xfcnden"])
def test_a_status_line_passes_as_it_was_written(status):
    line = b"HTTP/1.1 %b\r\n" % status
    assert response_head_for_client(line + b"\r\n").text == line + b"Connection: close\r\n\r\n"


def test_what_follows_a_chunked_body_is_dropped():
    body = ChunkedBody(100)
    second = b"PUT / HTTP/1.1\r\nContent-Length: 1\r\n\r\nxjunk"
    assert [body.feed(part) for part in (b"2;a\r\na", b"b\r\n0\r\nA: b\r\n\r\n" + second)] == [b"a", b"b"]
    assert body.ended


@pytest.mark.parametrize("data", [b"1\r\nab\r\n", b"1\na\r\n", b"-1\r\n", b"0\r\nA: " + b"b" * 100])
def test_an_unclear_or_endless_chunk_is_refused(data):
    with pytest.raises(Malformed):
        ChunkedBody(100).feed(data)
