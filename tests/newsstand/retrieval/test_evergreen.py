"""Evergreen articles, with the simulator's topics as the ground truth."""

from collections import Counter

import pytest
from msgspec import structs

from newsstand.catalogue import CandidatePool
from newsstand.data.records import Event
from newsstand.data.requests import FeedRequest, RankingPolicy
from newsstand.models.generation import Generation
from newsstand.pipeline.feed import build_feed
from newsstand.timestamps import DAY, HOUR
from newsstand.users.context import UserContext
from newsstand.users.state import UserState, apply_events
from tests.support.catalogues import build_catalogue
from tests.support.trained_dataset import get_newsroom, get_training_result


@pytest.mark.parametrize(
    ("is_trained", "ranking"), [(True, "blend"), (True, "formula"), (False, "formula")]
)
def test_evergreen_articles_rotate_for_users_of_their_topic_only(is_trained, ranking):
    newsroom = get_newsroom()
    generation = get_training_result().generation if is_trained else Generation()
    now, articles = newsroom.config.end, {article.id: article for article in newsroom.articles}
    old_articles = newsroom.published(0, now - 2 * DAY)
    ((topic, _),) = Counter(newsroom.topic_of(item.id) for item in old_articles).most_common(1)
    on_topic = [item for item in old_articles if newsroom.topic_of(item.id) == topic]
    off_topic = [item for item in old_articles if item.category != on_topic[0].category]
    evergreen_ids = {article.id for article in on_topic[6:]}
    for id in evergreen_ids:
        articles[id] = structs.replace(
            articles[id], published_at=now - 100 * DAY, expires_at=now + 100 * DAY
        )
    catalogue = build_catalogue(list(articles.values()), generation)
    pool = CandidatePool.from_catalogue(catalogue, now)
    encodings = {id: catalogue.get_row_encoding(catalogue.find_row(id)) for id in articles}

    def browse(read_articles, visit_count):
        """Return the evergreen ids on each page of a user who clicks none of them."""
        state, pages = UserState(), []
        events = [
            Event(article.id, "view", "ann", now - DAY + index * HOUR, (article.id,))
            for index, article in enumerate(read_articles)
        ]
        request = FeedRequest(now, 10, "ann", RankingPolicy(ranking=ranking))
        for _ in range(visit_count):
            apply_events(generation, [(state, events)], articles, encodings)
            items = build_feed(pool, UserContext(generation, state), request).items
            ids = tuple(catalogue.articles[item.row].id for item in items)
            events = [Event("impression", "impression", "ann", now, ids)]
            pages.append(evergreen_ids.intersection(ids))
        return pages

    pages = browse(on_topic[:6], 20)
    impression_counts = Counter(id for page in pages for id in page)
    assert 1 <= len(pages[0]) <= 5
    assert len(impression_counts) > len(evergreen_ids) / 2
    assert max(impression_counts.values()) == 3
    assert browse(off_topic[:6], 1) == browse([], 1) == [set()]
