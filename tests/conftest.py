import os
from contextlib import ExitStack, nullcontext, suppress
from pathlib import Path

import pytest
from hypothesis import settings as hypothesis_settings

from indexer.factory import open_store
from newsstand.settings import Settings
from tests.support.deployments import create_cluster_settings
from tests.support.http_proxy import HttpProxy
from tests.support.servers import OpenSearch, SharedOpenSearch, Valkey, get_or_start_server

hypothesis_settings.register_profile("quick", derandomize=True, deadline=None, max_examples=40)
hypothesis_settings.load_profile("quick")

ELASTICSEARCH_URL = os.environ.get("NEWSSTAND_TEST_ELASTICSEARCH_URL")
SEARCH_BACKENDS = ["opensearch", "relay", *(["elasticsearch"] if ELASTICSEARCH_URL else [])]
OPENSEARCH_VARIABLE = "NEWSSTAND_TEST_OPENSEARCH_URL"


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_setupnodes(config):
    """Start one OpenSearch for all test processes, which inherit its URL."""
    stack = ExitStack()
    config.add_cleanup(stack.close)
    # If it cannot be installed, each test that needs it reports that.
    with suppress(pytest.skip.Exception, pytest.fail.Exception):
        server = get_or_start_server(OPENSEARCH_VARIABLE, SharedOpenSearch)
        os.environ[OPENSEARCH_VARIABLE] = stack.enter_context(server)


@pytest.fixture(scope="session")
def opensearch_url():
    with get_or_start_server(OPENSEARCH_VARIABLE, OpenSearch) as url:
        yield url


@pytest.fixture(scope="session")
def relay_url(opensearch_url):
    with HttpProxy(opensearch_url) as proxy:
        yield proxy.url


@pytest.fixture(scope="session")
def elasticsearch_url():
    return ELASTICSEARCH_URL


@pytest.fixture(scope="session")
def redis_url():
    with get_or_start_server("NEWSSTAND_TEST_REDIS_URL", Valkey) as url:
        yield url


def create_empty_settings(request, tmp_path):
    if request.param == "sqlite":
        return nullcontext(Settings(home=str(tmp_path / "home")))
    return create_cluster_settings(
        tmp_path / "home", request.getfixturevalue(f"{request.param}_url")
    )


@pytest.fixture(params=["sqlite", *SEARCH_BACKENDS])
def settings(request, tmp_path):
    """Settings of an empty store, parametrized over every backend and client."""
    with create_empty_settings(request, tmp_path) as settings:
        yield settings


@pytest.fixture(params=["sqlite", "opensearch"])
def deployment(request, tmp_path):
    """Like `settings`, for slower tests: SQLite and OpenSearch only."""
    with create_empty_settings(request, tmp_path) as settings:
        yield settings


@pytest.fixture(params=SEARCH_BACKENDS)
def cluster(request, tmp_path):
    """Like `settings`, for the search backends only."""
    with create_empty_settings(request, tmp_path) as settings:
        yield settings


@pytest.fixture
def store(settings):
    return open_store(settings)


@pytest.fixture(scope="session")
def real_data():
    if not os.environ.get("NEWSSTAND_TEST_DATA"):
        pytest.skip("set NEWSSTAND_TEST_DATA to the directory of public datasets")
    return Path(os.environ["NEWSSTAND_TEST_DATA"])
