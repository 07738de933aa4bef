import pytest

from proxy.lookups.registry import verifier
from tests.support.pki import new_key
from tests.support.registry import Registry, image_rig
from tests.support.signing import Sigstore


@pytest.fixture(autouse=True)
def no_docker_config(monkeypatch, tmp_path):
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path / "none"))


@pytest.fixture(autouse=True)
def patient_hints(monkeypatch):
    """On a slow machine a hint would be given up, and with it a call that tests count."""
    monkeypatch.setattr(verifier, "_LONGEST_HINT", 20)


@pytest.fixture
def registry():
    with Registry() as started:
        yield started


@pytest.fixture
async def rig(registry):
    async with image_rig(registry.url) as made:
        yield made


@pytest.fixture(scope="session")
def key():
    return new_key()


@pytest.fixture(scope="session")
def sigstore():
    return Sigstore()
