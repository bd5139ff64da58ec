import pytest

from tests.support.small_dataset import populate_store


@pytest.fixture
def context(deployment):
    """The small dataset with an active generation, on each store backend."""
    return populate_store(deployment)
