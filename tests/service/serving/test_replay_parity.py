"""The running service computes the same features and order as a replay of the same log."""

from dataclasses import replace

import numpy as np
from more_itertools import chunked

from indexer.repositories.model_registry import make_generation_id
from indexer.repositories.training_data import load_interaction_log
from newsstand.catalogue import CandidatePool
from newsstand.data.impressions import Impression
from newsstand.data.requests import FeedRequest, RankingPolicy
from newsstand.data.schemas import serialize_article, serialize_event
from newsstand.features.candidates import Candidates
from newsstand.features.matrix import compute_features
from newsstand.features.registry import get_available_groups
from newsstand.models.blend import FEED_TASK, RANK_TASK
from newsstand.pipeline.feed import build_feed
from newsstand.ranking.scorers import score_candidates
from newsstand.replay import Replay
from newsstand.timestamps import MILLISECOND
from service.container import ServiceContainer
from service.serving.queries import FeedQuery
from tests.support.serving import run_server, wait_until
from tests.support.trained_dataset import get_events, get_newsroom, get_training_result
from workers.context import AppContext
from workers.jobs.activate import activate_generation, build_derived_data


def post_records(client, path, records):
    for record in records:
        del record["received_at"]
    for batch in chunked(records, 500):
        assert client.post(path, json=batch).status_code == 200


def test_service_and_replay_compute_the_same_features_and_order(deployment):
    context, generation = (
        AppContext(deployment),
        replace(get_training_result().generation, id=make_generation_id()),
    )
    context.model_registry.add(generation, get_training_result().report)
    build_derived_data(context, generation, {})
    activate_generation(context, generation.id)
    user_id = next(event.user_id for event in reversed(get_events()) if event.type == "click")
    article_ids = [article.id for article in get_newsroom().articles[-40::3]]
    groups = get_available_groups(generation)

    def replay_until(timestamp):
        log, impression = (
            load_interaction_log(context.store, deployment),
            Impression("", user_id, timestamp),
        )
        replay = Replay(
            generation, log, get_training_result().encodings, deployment.feed, [impression]
        )
        return replay.catalogue, next(iter(replay))[1]

    def compute_feed_features(catalogue, user, timestamp):
        rows = list(map(catalogue.find_row, article_ids))
        return compute_features(Candidates(catalogue, user, rows, timestamp), groups, FEED_TASK)

    with run_server(deployment) as server:
        post_records(
            server.client, "/v1/articles", list(map(serialize_article, get_newsroom().articles))
        )
        post_records(server.client, "/v1/events", list(map(serialize_event, get_events())))
        container, end = ServiceContainer(deployment), get_newsroom().config.end + MILLISECOND
        expected = compute_feed_features(*replay_until(end), end)

        def has_expected_features():
            container.cache.update()
            user = container.recommendations.load_context(FeedQuery(user_id)).user.context
            actual = compute_feed_features(
                container.cache.snapshot.get_catalogue_with(article_ids), user, end
            )
            return np.allclose(actual, expected, atol=1e-3)

        def has_expected_order():
            feed = server.client.get("/v1/feed", params={"user_id": user_id}).json()
            ranked = server.client.post(
                "/v1/rank", json={"user_id": user_id, "article_ids": article_ids}
            ).json()

            def get_served_time(response):
                served_lists = context.store.served_lists.scan(user_id=user_id)
                return next(
                    (
                        served_list.time
                        for served_list in served_lists
                        if served_list.request_id == response["request_id"]
                    ),
                    None,
                )

            feed_time, rank_time = (
                wait_until(lambda: get_served_time(feed)),
                wait_until(lambda: get_served_time(ranked)),
            )
            catalogue, user = replay_until(feed_time)
            offline = build_feed(
                CandidatePool.from_catalogue(catalogue, feed_time),
                user,
                FeedRequest(feed_time, 20, user_id),
            )
            scores = score_candidates(
                Candidates(catalogue, user, list(map(catalogue.find_row, article_ids)), rank_time),
                RankingPolicy(),
                RANK_TASK,
            )
            return [[item["id"] for item in response["items"]] for response in (feed, ranked)] == [
                [catalogue.articles[item.row].id for item in offline.items],
                [article_ids[index] for index in np.argsort(-scores, kind="stable")],
            ]

        wait_until(has_expected_features, 90)
        wait_until(has_expected_order, 60)
