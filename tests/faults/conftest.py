import pytest

from newsstand.settings import Settings
from tests.support.deployments import create_cluster_settings
from tests.support.small_dataset import populate_store


@pytest.fixture(params=[2, pytest.param(20, marks=pytest.mark.soak)])
def round_count(request):
    """The number of times a fault is injected."""
    return request.param


@pytest.fixture
def context(deployment):
    return populate_store(deployment)


@pytest.fixture
def embedded_context(tmp_path):
    return populate_store(Settings(home=str(tmp_path / "home")))


@pytest.fixture
def cluster_context(tmp_path, opensearch_url):
    with create_cluster_settings(tmp_path / "cluster", opensearch_url) as settings:
        yield populate_store(settings)
