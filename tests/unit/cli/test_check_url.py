import socket

import pytest

from proxy.cli.main import main
from tests.support import forbidden
from tests.support.services import Service


@pytest.fixture
def check(capsys):
    return lambda *arguments: (main(["check-url", *arguments]), capsys.readouterr().out.splitlines())


def test_every_forbidden_host_is_refused_on_a_line_of_its_own(check):
    urls = [f"http://{host}/" for host in forbidden.HOSTS + forbidden.LOOPBACK_HOSTS] + ["http://a/\nallowed \x1b[0m"]
    status, lines = check(*urls)
    assert status == 1
    assert [line.split()[0] for line in lines] == ["refused"] * len(urls)
    assert all(line.isprintable() for line in lines)


def test_it_gives_a_reason_and_resolves_nothing(check, monkeypatch):
    monkeypatch.delattr(socket, "getaddrinfo")
    assert check("http://10.0.0.1/a", "https://api.example") == (
        0,
        [
            "allowed http://10.0.0.1/a: a cluster-scoped policy may write this origin out",
            "allowed https://api.example: a cluster-scoped policy may write this origin out; "
            "its addresses are judged when it is dialled",
        ],
    )
    assert check("http://10.0.0.1/", "http://168.63.129.16/")[0] == 1


@pytest.mark.parametrize("flag", ["--variable", "--egress-strict"])
def test_the_list_can_bind(check, flag):
    assert check(flag, "--allow-egress=https://*.a.example", "https://x.a.example/")[0] == 0
    assert check(flag, "--allow-egress=https://*.a.example", "https://b.example/")[0] == 1


def test_it_reads_the_settings_file_of_serve(check, tmp_path):
    (tmp_path / "settings.yaml").write_text("shadow: true\negress-strict: true\nallow-egress: [https://a.example]\n")
    _, lines = check("--config", str(tmp_path / "settings.yaml"), "https://a.example/", "https://b.example/")
    assert [line.split()[0] for line in lines] == ["allowed", "refused"]


def test_even_with_resolve_it_connects_to_nothing(check):
    with Service() as service:
        origin = f"http://localhost:{service.port}"
        status, [line] = check("--resolve", "--allow-egress", origin, origin)
    assert (status, service.connections) == (0, 0)
    assert "127.0.0.1" in line


def test_a_setting_that_is_no_origin_is_an_error(check, capsys):
    with pytest.raises(SystemExit):
        check("--allow-egress=api.example", "https://api.example/")
    assert '"api.example" is not an origin' in capsys.readouterr().err
