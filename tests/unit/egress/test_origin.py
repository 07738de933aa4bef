from ipaddress import ip_address
from urllib.parse import urlsplit

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from yarl import URL

from proxy.egress.rules.forbidden_addresses import forbidden_address
from proxy.egress.rules.origins import EgressRules, Trust
from proxy.egress.rules.url import Origin, UrlRefused, parse_origin, parse_origin_pattern, parse_url
from tests.support import forbidden


def reason(url, trust=Trust.AUTHOR, allow=(), strict=False):
    try:
        refusal = EgressRules(allow, strict).judge_origin(parse_url(url).origin, trust)
    except UrlRefused as error:
        return str(error)
    return refusal.reason if refusal else ""


@pytest.mark.parametrize(
    ("text", "sent"),
    [
        ("HTTP://Example.COM", "http://example.com/"),
        ("https://example.com:443?a=1#top", "https://example.com/?a=1"),
        ("http://my_service.ns:8080/a b/é?q=%2F", "http://my_service.ns:8080/a%20b/%C3%A9?q=%2F"),
        ("http://[FD12:0::1]:81/a/../b", "http://[fd12::1]:81/a/../b"),
        ("http://example.com./", "http://example.com./"),
        ("http://1password.example/", "http://1password.example/"),
    ],
)
def test_a_url_has_one_form(text, sent):
    assert str(parse_url(text)) == sent


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("file:///etc/passwd", "must begin"),
        ("gopher://example.com/", "must begin"),
        ("//example.com/", "must begin"),
        (" http://example.com/", "must begin"),
        ("http:///path", "no host"),
        ("http://user:word@example.com/", "user info"),
        ("http://example.com\\.other.example/", "malformed"),
        ("http://a..example/", "malformed"),
        ("http://\u212aubernetes/", "not ASCII"),
        ("http://example.com:/", "port"),
        ("http://example.com:080/", "port"),
        ("http://example.com:65536/", "port"),
        ("http://example.com:80:80/", "port"),
        ("http://[fd12::1%25eth0]/", "zone id"),
        ("http://example.com/a\r\nHost: b", "control"),
        ("http://example.com/\ud800", "control"),
        ("http://example.com/?a=%zz", "escape"),
        ("http://example.com/" + "a" * 20000, "longer"),
    ],
    ids=lambda value: ascii(value[:40]),
)
def test_an_unclear_url_is_refused_without_being_quoted(text, cause):
    with pytest.raises(UrlRefused, match=cause) as error:
        parse_url(text)
    assert "example" not in str(error.value)


@settings(max_examples=1500)
@given(st.lists(st.sampled_from([*"a1.:/@\\?#[]%- \té", "0x", "::", "%2e", "10.0.0.1", "[::2]", ":8"]), max_size=7))
def test_other_parsers_read_what_is_sent_as_what_was_checked(pieces):
    try:
        url = parse_url("http://" + "".join(pieces))
    except UrlRefused:
        return
    split, sent = urlsplit(str(url)), URL(str(url), encoded=True)
    assert (split.hostname, split.port or 80) == (sent.raw_host, sent.port) == url.origin[1:]
    assert sent.raw_path_qs in (url.target, url.target.removesuffix("?"))


@pytest.mark.parametrize("trust", Trust)
def test_no_setting_allows_a_forbidden_host_in_any_spelling(trust):
    rules = EgressRules([*forbidden.PLAIN_ORIGINS, "http://*.internal"])
    for host in forbidden.HOSTS:
        try:
            refusal = rules.judge_origin(parse_url(f"http://{host}/").origin, trust)
        except UrlRefused:
            continue
        assert refusal, host
        assert not refusal.allowable, host


def test_the_neighbours_of_forbidden_ranges_are_allowed():
    neighbours = """169.253.255.255 169.255.0.0 1.0.0.0 223.255.255.255 192.0.1.0 168.63.129.17 100.100.100.201 10.0.0.1
        172.16.0.1 192.168.0.1 fd00:ec3::1 fd20:ce::255 2001:1::1 2003::1 ::ffff:10.0.0.1 64:ff9b::808:808"""
    assert [text for text in neighbours.split() if forbidden_address(ip_address(text))] == []


@pytest.mark.parametrize("host", forbidden.LOOPBACK_HOSTS)
def test_loopback_needs_its_exact_origin(host):
    origin = f"http://{host}:8080"
    near_misses = [f"http://{host}:8081", f"https://{host}:8080", "http://*.localhost:8080"]
    assert "loopback" in reason(origin, allow=near_misses)
    assert reason(origin, Trust.ANYONE, allow=[origin]) == ""
    assert reason(origin, Trust.OPERATOR) == ""


def test_the_list_binds_variables_always_and_literals_when_strict():
    assert reason("http://10.0.0.1/") == ""
    assert "does not list" in reason("http://10.0.0.1/", Trust.ANYONE)
    assert "does not list" in reason("http://10.0.0.1/", allow=["http://10.0.0.2"], strict=True)
    assert reason("http://10.0.0.1/", allow=["http://10.0.0.1:80/"], strict=True) == ""


def test_a_wildcard_stands_for_names_below_its_domain():
    pattern = parse_origin_pattern("https://*.example.com")
    assert pattern.matches(Origin("https", "a.example.com", 443))
    assert pattern.matches(Origin("https", "a.b.example.com", 443))
    others = ["https://example.com", "https://badexample.com", "https://a.example.com.bad", "http://a.example.com:443"]
    assert not any(pattern.matches(parse_origin(text)) for text in [*others, "https://a.example.com:8443"])


@pytest.mark.parametrize("text", ["*", "https://*", "https://a*.b", "https://*.10.0.0.1", "https://a/b", "a.example"])
def test_what_is_not_an_origin_pattern(text):
    with pytest.raises(UrlRefused):
        parse_origin_pattern(text)
