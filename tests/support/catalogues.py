"""In-memory catalogues and users, for tests of the feed pipeline."""

from collections import Counter

from newsstand.catalogue import CandidatePool, Catalogue
from newsstand.counters.aggregator import CounterAggregator
from newsstand.data.records import Article, Event, hash_article_id
from newsstand.data.requests import FeedRequest, Filters
from newsstand.models.generation import Generation
from newsstand.pipeline.feed import build_feed
from newsstand.settings.feed import FeedSettings
from newsstand.timestamps import HOUR
from newsstand.users.context import UserContext
from newsstand.users.state import UserState, apply_events
from tests.support.trained_dataset import get_events, get_newsroom, get_training_result

NOW = 1_800_000_000.0


def make_article(id, title=None, age=HOUR, **fields):
    return Article(id, title or f"{hash_article_id(id)}", published_at=NOW - age, **fields)


def build_catalogue(articles, generation=None, clicks=(), **settings):
    generation, counters = generation or Generation(), CounterAggregator()
    counters.add_events(
        Event(str(n), "click", str(n), NOW - 1, (id,)) for n, id in enumerate(clicks)
    )
    catalogue = Catalogue(generation, FeedSettings(**{"exploration": 0} | settings), counters)
    catalogue.add(list(zip(articles, generation.encode_articles(articles), strict=True)))
    return catalogue


def get_feed_ids(catalogue, events=(), filters=None, **request):
    user = UserContext.from_store(catalogue.generation, None, events)
    pool = CandidatePool.from_catalogue(catalogue, NOW).filter(filters or Filters())
    feed = build_feed(pool, user, FeedRequest(**{"now": NOW} | request))
    return [catalogue.articles[item.row].id for item in feed.items]


def make_event(type, id, age=60):
    return Event(id, type, "u", NOW - age, (id,))


def load_trained_user(user_id):
    state, events = UserState(), [event for event in get_events() if event.user_id == user_id]
    articles = {article.id: article for article in get_newsroom().articles}
    apply_events(
        get_training_result().generation,
        [(state, events)],
        articles,
        get_training_result().encodings,
    )
    return UserContext(get_training_result().generation, state)


def get_most_active_users(count):
    clicks = Counter(event.user_id for event in get_events() if event.is_read)
    return [user_id for user_id, _ in clicks.most_common(count)]
