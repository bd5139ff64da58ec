"""A small simulated newsroom, and settings under which it trains in a few seconds."""

import time
from functools import cache

from indexer.repositories.identities import ingest_events
from newsstand.data.interaction_log import InteractionLog
from newsstand.settings import Settings
from newsstand.simulator import Newsroom, NewsroomConfig
from newsstand.training.options import TrainingOptions
from newsstand.training.run import train
from workers.context import AppContext
from workers.jobs.activate import publish_generation

QUICK_SETTINGS = {
    "encoder": {"static": "", "dimensions": 32, "epochs": 3},
    "reader": {"memory": 16, "epochs": 2},
    "blend": {
        "trees": 20,
        "groups": [
            "freshness",
            "popularity",
            "click-through",
            "exposure",
            "shown",
            "gru",
            "similar-lists",
        ],
    },
}


@cache
def get_newsroom():
    """Return a simulation that ends at the first call. Ids are `article-N` and `reader-N`."""
    return Newsroom(NewsroomConfig(readers=200, articles_per_day=110, days=5, end=time.time()))


@cache
def get_events():
    return list(get_newsroom().events())


@cache
def get_training_result():
    log = InteractionLog.from_events(get_newsroom().articles, get_events())
    return train(log, Settings().with_overrides(QUICK_SETTINGS), TrainingOptions())


def populate_store(settings):
    """Write the dataset to an empty store, and publish the generation trained on it."""
    context = AppContext(settings)
    context.store.articles.put_many(get_newsroom().articles)
    ingest_events(context.store, get_events())
    publish_generation(context, get_training_result())
    return context
