import random

import pytest

from newsstand.catalogue import CandidatePool
from newsstand.data.requests import Filters
from newsstand.data.selectors import parse_selectors
from newsstand.timestamps import DAY, HOUR
from tests.support.catalogues import NOW, build_catalogue, make_article


@pytest.mark.parametrize("max_age_hours", [None, 30])
@pytest.mark.parametrize("selector", ["-tag:rare", "tag:rare", "-tag:new", "tag:unknown"])
def test_filtered_pool_equals_the_pool_of_the_matching_articles(selector, max_age_hours):
    rng = random.Random(0)
    articles = [
        make_article(
            str(index),
            age=(1 + index) * HOUR / 8,
            tags=("rare",) * (index % 20 == 0) + ("new",) * (index < 100),
            expires_at=NOW + DAY if index % 7 == 0 else None,
        )
        for index in range(500)
    ]
    clicks = [rng.choice(articles).id for _ in range(900)]
    filters = Filters(parse_selectors([selector], "filter"), max_age_hours)
    parent, expected = (
        CandidatePool.from_catalogue(build_catalogue(subset, clicks=clicks), NOW)
        for subset in (articles, [item for item in articles if filters.matches(item, NOW)])
    )

    def list_ids(pool):
        top_lists = (
            pool.get_newest_rows(10),
            pool.get_trending_rows(10),
            pool.get_cold_start_rows(5),
        )
        row_lists = *top_lists, pool.rows, pool.evergreen_rows, pool.backfill_pool.rows
        return [[pool.catalogue.articles[row].id for row in rows] for rows in row_lists]

    assert list_ids(parent.filter(filters)) == list_ids(expected)
