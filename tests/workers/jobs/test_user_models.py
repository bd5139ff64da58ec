"""Every user model is updated and served on both backends, and both retrievers agree."""

import time
from functools import partial

import numpy as np
import pytest

from newsstand.retrieval.vector_search import search_in_memory
from newsstand.settings import Settings
from newsstand.timestamps import DAY, HOUR
from newsstand.users.context import UserContext
from tests.support.deployments import create_cluster_settings
from tests.support.small_dataset import (
    MODEL_NAMES,
    assert_equals_rebuild,
    assert_same_feeds,
    build_generation,
    get_feed,
    get_latest_article_ids,
    get_user_ids,
    get_user_state,
    load_serving_cache,
    make_article,
    make_click,
    populate_store,
    run_pending_jobs,
)
from workers.context import AppContext
from workers.jobs.activate import activate_generation


def test_all_user_models_are_updated_together(deployment):
    context = populate_store(deployment, others=MODEL_NAMES)
    for id in get_latest_article_ids(3):
        context.store.events.add_many(
            [make_click(user_id, id) for user_id in ("ann", get_user_ids()[0])]
        )
        run_pending_jobs(context)
    assert set(get_user_state(context, "ann").hidden_states) == set(MODEL_NAMES)
    assert_equals_rebuild(context)


def test_feeds_match_across_backends_and_retrievers_for_each_model(
    tmp_path, opensearch_url, monkeypatch
):
    embedded = populate_store(Settings(home=str(tmp_path / "embedded")))
    with create_cluster_settings(tmp_path / "cluster", opensearch_url) as settings:
        cluster = populate_store(settings)
        in_memory = AppContext(cluster.settings.with_overrides({"store": {"matcher": "memory"}}))
        used_methods = set()

        def spy(search, *arguments):
            results = search(*arguments)
            used_methods.update([search.__name__] if results else [])
            return results

        for search in (
            cluster.store.vector_search.search_by_vector,
            cluster.store.vector_search.search_by_words,
        ):
            monkeypatch.setattr(cluster.store.vector_search, search.__name__, partial(spy, search))

        for model in MODEL_NAMES:
            for context in embedded, cluster:
                activate_generation(context, build_generation(context, model=model, others=()))
            assert cluster.model_registry.load_active().serving_model == model
            used_methods.clear()
            assert_same_feeds(embedded, cluster)
            assert used_methods == {
                "search_by_words" if model.startswith("bow") else "search_by_vector"
            }
        assert_same_feeds(cluster, in_memory)


@pytest.mark.parametrize("model", ["gru", "bow-dec"])
def test_retrievers_agree_after_article_changes(tmp_path, opensearch_url, model):
    with create_cluster_settings(tmp_path, opensearch_url) as settings:
        context = populate_store(settings, model=model, others=())
        cache, generation = load_serving_cache(context), context.model_registry.load_active()
        context.store.articles.put_many(
            [
                make_article("new", 1),
                make_article("embargoed", 2, published_at=time.time() + HOUR),
                make_article(get_latest_article_ids(3)[0], 3),
            ]
        )
        context.store.articles.set_withdrawn(get_latest_article_ids(3)[1], True)
        run_pending_jobs(context)
        cache.update()
        snapshot = cache.snapshot
        for user_id in get_user_ids()[:5]:
            vector = UserContext(generation, get_user_state(context, user_id)).get_user_vector(
                model
            )
            ids = [
                [
                    snapshot.catalogue.articles[row].id
                    for row in search(snapshot.pool, model, vector, 8)
                ]
                for search in (snapshot.retrieve, search_in_memory)
            ]
            scores = [
                sorted(
                    vector[encoding.word_indices].sum()
                    if model == "bow-dec"
                    else vector @ encoding.vector
                    for encoding in context.store.generations.get_encodings(
                        generation.id, retrieved_ids
                    ).values()
                )
                for retrieved_ids in ids
            ]
            np.testing.assert_allclose(scores[0], scores[1], rtol=1e-4)
            assert len(ids[0]) == 8


def test_expiry_embargo_and_withdrawal_determine_served_articles(context):
    now = time.time()
    times = {
        "live": {"published_at": now - 47 * HOUR},
        "extended": {"published_at": now - 20 * DAY, "expires_at": now + HOUR},
        "backfill": {"published_at": now - 6 * DAY},
        "too_old": {"published_at": now - 8 * DAY},
        "expired": {"expires_at": now - 1},
        "embargoed": {"published_at": now + HOUR},
        "withdrawn": {},
    }
    context.store.articles.put_many([make_article(id, **fields) for id, fields in times.items()])
    context.store.articles.set_withdrawn("withdrawn", True)
    context.store.articles.put_many([make_article("withdrawn", 5)])
    context.store.events.add_many([make_click("ann", "too_old")])
    run_pending_jobs(context)

    context.settings = context.settings.with_overrides({"feed": {"duplicate_threshold": 1}})
    page = [id for id in get_feed(load_serving_cache(context), "bob", limit=200) if id in times]
    assert (set(page[:2]), page[2:]) == ({"live", "extended"}, ["backfill"])
    assert get_user_state(context, "ann").hidden_states, (
        "the too_old article must still have an encoding"
    )
