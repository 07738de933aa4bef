import os

import pytest
import structlog
from hypothesis import HealthCheck, settings

from tests.tools.programs import ROOT

# A failed assertion in a helper shows its values too.
pytest.register_assert_rewrite("tests.support")

# The same examples on every run, and no verdict that depends on how busy the machine is.
settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("seeded")

# The API servers that tests start spend a quarter of their time collecting garbage at Go's default.
os.environ.setdefault("GOGC", "400")


def pytest_collection_modifyitems(items):
    """The end-to-end files go first, so that the short unit files fill the gaps and the workers end together."""
    items.sort(key=lambda item: item.path.parent.name != "e2e")


@pytest.fixture(autouse=True)
def default_logs():
    """A command that runs in this process may set the level of logs, which later tests read."""
    yield
    structlog.reset_defaults()


@pytest.fixture(scope="session")
def cluster(tmp_path_factory):
    """A control plane that tests share, so each keeps to its own namespace. Every xdist worker has its own."""
    from tests.support.cluster import Cluster

    with Cluster(tmp_path_factory.mktemp("cluster")) as running:
        yield running


@pytest.fixture
def namespace(cluster):
    return cluster.new_namespace()


@pytest.fixture(scope="session")
def conformance():
    """The folder of other projects' test cases, which is kept beside the repository."""
    folder = ROOT.parent / "shared" / "conformance"
    if not folder.is_dir():
        pytest.skip(f"other projects' cases are not at {folder}: see docs/testing.md")
    return folder
