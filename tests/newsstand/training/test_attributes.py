"""Attributes as affinity features."""

import random

import numpy as np
from msgspec import structs

from newsstand.data.interaction_log import InteractionLog
from newsstand.data.records import Article, Event
from newsstand.data.requests import RankingPolicy
from newsstand.features.candidates import Candidates
from newsstand.models.serialization import dump_models, load_models
from newsstand.pipeline.rank import rank_candidates
from newsstand.settings import Settings
from newsstand.timestamps import HOUR
from newsstand.training.options import TrainingOptions
from newsstand.training.run import train
from newsstand.users.context import UserContext
from newsstand.users.state import UserState, apply_events
from tests.support.catalogues import NOW, build_catalogue
from tests.support.small_dataset import SMALL_SETTINGS

AUTHOR_COUNT, USER_COUNT, LIST_COUNT = 8, 64, 24


def make_edition(rng, index):
    """Return one article by each author. Neither its text nor its other attributes matter."""
    return [
        Article(
            f"{index}-{author}",
            " ".join(f"word{rng.randrange(300)}" for _ in range(8)),
            published_at=NOW - (LIST_COUNT - index + 1) * HOUR,
            attributes={
                "words": rng.randrange(200, 2000),
                "uuid": f"{rng.random()}",
                "paywall": rng.random() < 0.5,
                "author": (f"author {author}", "staff"),
            },
        )
        for author in range(AUTHOR_COUNT)
    ]


def make_visit(rng, user, edition):
    """Return an impression of `edition`, and a click that is mostly on the user's own author."""
    time, ids = edition[0].published_at + 60 + user, [article.id for article in edition]
    clicked_id = ids[user % AUTHOR_COUNT] if rng.random() < 0.6 else rng.choice(ids)
    shown_ids = tuple(rng.sample(ids, len(ids)))
    return [
        Event(f"i{user}-{time}", "impression", str(user), time, shown_ids),
        Event(f"c{user}-{time}", "click", str(user), time + 5, (clicked_id,)),
    ]


def test_author_preference_is_learned_and_other_attributes_are_ignored():
    rng = random.Random(0)
    *editions, new_edition = [make_edition(rng, index) for index in range(LIST_COUNT + 1)]
    articles = {article.id: article for edition in editions for article in edition}
    events = [
        event
        for edition in editions
        for user in range(USER_COUNT)
        for event in make_visit(rng, user, edition)
    ]
    settings = Settings().with_overrides(
        SMALL_SETTINGS | {"blend": {"trees": 30, "groups": ["popularity", "attributes"]}}
    )
    result = train(
        InteractionLog.from_events([*articles.values()], events), settings, TrainingOptions()
    )
    assert list(load_models(dump_models(result.generation)).label_priors.attributes) == ["author"]

    def count_correct_leads(edition):
        catalogue, correct_count = build_catalogue(edition, result.generation), 0
        for user in range(USER_COUNT):
            state, history = UserState(), [event for event in events if event.user_id == str(user)]
            apply_events(result.generation, [(state, history)], articles, result.encodings)
            assert list(state.profile.attribute_affinities) == ["author"]
            context, rows = UserContext(result.generation, state), list(range(AUTHOR_COUNT))
            ranked = rank_candidates(Candidates(catalogue, context, rows, NOW), RankingPolicy())
            assert np.isfinite(ranked).all()
            correct_count += ranked[0][0] == user % AUTHOR_COUNT
        return correct_count

    assert count_correct_leads(new_edition) > 0.9 * USER_COUNT
    anonymous_edition = [structs.replace(article, attributes={}) for article in new_edition]
    assert count_correct_leads(anonymous_edition) < 0.3 * USER_COUNT
