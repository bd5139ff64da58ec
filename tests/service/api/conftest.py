from contextlib import ExitStack

import pytest

from indexer.repositories.rules import RULES
from tests.support.api_client import ApiClient, make_populated_settings
from tests.support.serving import run_in_process


@pytest.fixture(scope="session", params=["sqlite", "opensearch"])
def populated_settings(request, tmp_path_factory):
    """Session-scoped, so each test creates its own users and modifies only its own articles."""
    with make_populated_settings(request, tmp_path_factory.mktemp("home")) as settings:
        yield settings


@pytest.fixture
def open_api(populated_settings):
    """Each call simulates another serving process, with the given settings overrides."""
    with ExitStack() as stack:

        def open_client(**overrides):
            container, client = stack.enter_context(
                run_in_process(populated_settings.with_overrides(overrides))
            )
            stack.callback(delete_rules, container.store)
            return ApiClient(client, container)

        yield open_client


@pytest.fixture
def api(open_api):
    return open_api()


def delete_rules(store):
    for id in RULES.get_many(store):
        RULES.delete(store, id)
