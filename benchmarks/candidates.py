"""The quality cost of retrieval: hit@10 from the retrieved candidates and from the full pool."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from msgspec import structs

from benchmarks.deployment import BenchmarkDeployment
from newsstand.catalogue import EncodingTable
from newsstand.data.interaction_log import InteractionLog
from newsstand.data.requests import FeedRequest
from newsstand.pipeline.feed import build_feed
from newsstand.replay import Replay
from newsstand.simulator import Newsroom
from newsstand.timestamps import MINUTE
from workers.context import AppContext

TEST_PERIOD_SECONDS, MAX_TEST_IMPRESSIONS = 30 * MINUTE, 1500


def measure(deployment: BenchmarkDeployment) -> Iterator[str]:
    """Yield both hit rates, on traffic simulated for 30 minutes after the training log's end."""
    newsroom, settings = Newsroom(deployment.config), deployment.settings
    test_start, test_end = newsroom.config.end, newsroom.config.end + TEST_PERIOD_SECONDS
    generation = replace(AppContext(settings).model_registry.load_active(), history_start=0)
    log = InteractionLog.from_events(
        newsroom.published(0, test_end), list(newsroom.audience().browse(test_end))
    )
    log = replace(
        log,
        events_by_user={
            user_id: events
            for user_id, events in log.events_by_user.items()
            if events[-1].time > test_start
        },
    )
    impressions = [
        impression for impression in log.labeled_impressions if impression.time > test_start
    ][:MAX_TEST_IMPRESSIONS]
    replay = Replay(
        generation, log, EncodingTable(generation, log.articles), settings.feed, impressions
    )

    catalogue, default_settings, hits = replay.catalogue, replay.catalogue.settings, []
    for impression, user in replay:
        pool = replay.get_pool(impression)
        request = FeedRequest(impression.time, 10, impression.user_id)
        full_pool_settings = structs.replace(default_settings, newest=len(pool))
        for catalogue.settings in default_settings, full_pool_settings:
            items = build_feed(pool, user, request).items
            hits.append(any(catalogue.articles[item.row].id in impression.clicks for item in items))
    retrieval_hit_rate, full_pool_hit_rate = np.reshape(hits, (-1, 2)).mean(axis=0)
    yield (
        f"{len(impressions):,} impressions: hit@10 {retrieval_hit_rate:.3f}, "
        f"and {full_pool_hit_rate:.3f} from the full pool"
    )
