import pytest

from newsstand.catalogue import CandidatePool, Catalogue
from newsstand.counters.aggregator import CounterAggregator
from newsstand.settings.feed import FeedSettings
from tests.support.trained_dataset import get_events, get_newsroom, get_training_result


@pytest.fixture(scope="module")
def trained_pool():
    counters = CounterAggregator()
    counters.add_events(get_events())
    catalogue = Catalogue(get_training_result().generation, FeedSettings(), counters)
    catalogue.add(
        [
            (article, get_training_result().encodings[article.id])
            for article in get_newsroom().articles
        ]
    )
    return CandidatePool.from_catalogue(catalogue, get_newsroom().config.end)
