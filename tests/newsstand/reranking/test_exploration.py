from newsstand.timestamps import DAY, HOUR
from tests.support.catalogues import (
    build_catalogue,
    get_feed_ids,
    make_article,
    make_event,
)


def test_exploration_fraction_goes_to_cold_start_articles():
    hits = [make_article(f"hit{n}") for n in range(100)]
    unseen = [make_article(f"unseen{n}", age=20 * HOUR) for n in range(100)]
    catalogue = build_catalogue(
        hits + unseen, clicks=[article.id for article in hits] * 5, exploration=0.1
    )
    feeds = [get_feed_ids(catalogue, user_id=str(user)) for user in range(100)]
    assert all(len(set(ids)) == 20 and ids[0].startswith("hit") for ids in feeds)
    assert 120 < sum(id.startswith("unseen") for ids in feeds for id in ids) < 220
    assert get_feed_ids(catalogue, user_id="7") == feeds[7]


def test_exploration_item_precedes_backfill_articles():
    live, old = (
        [make_article(f"{age}-{n}", age=age) for n in range(25)] for age in (HOUR, 3 * DAY)
    )
    history = [make_event("view", article.id, age=2 * DAY) for article in live[3:]]
    catalogue = build_catalogue(live + old, exploration=0.2)
    for user_id in map(str, range(20)):
        assert set(get_feed_ids(catalogue, history, user_id=user_id)[:3]) == {
            article.id for article in live[:3]
        }
