import pytest
from cryptography import x509

from proxy.documents.files import InputError
from proxy.server.http.tls import ServerTls, validity
from tests.support.pki import Authority


@pytest.mark.parametrize("days", [-5, 90, 30_000])
def test_validity_is_that_of_the_first_certificate_of_a_chain(days):
    authority = Authority()
    leaf, _ = authority.issue(days=days)
    parsed = x509.load_pem_x509_certificate(leaf)
    expected = [parsed.not_valid_before_utc.timestamp(), parsed.not_valid_after_utc.timestamp()]
    assert validity(b"a comment\n" + leaf + authority.pem) == expected


def test_without_files_it_is_ready_once_a_good_certificate_is_installed():
    tls = ServerTls(None, None, None)
    with pytest.raises(InputError, match="expected PEM"):
        tls.install(b"not", b"pem")
    assert not tls.ready
    tls.install(*Authority().issue())
    assert tls.ready


def test_a_python_without_memfd_create_can_serve(monkeypatch):
    monkeypatch.delattr("os.memfd_create", raising=False)
    tls = ServerTls(None, None, None)
    tls.install(*Authority().issue())
    assert tls.ready
