from newsstand.catalogue import Catalogue
from newsstand.counters.table import CounterTable
from newsstand.data.interaction_log import InteractionLog
from newsstand.reranking.deduplication import CosineDeduplicator
from newsstand.reranking.page_builder import PageBuilder
from newsstand.settings import Settings
from newsstand.simulator import Newsroom, NewsroomConfig
from newsstand.training.base_models import with_duplicate_threshold
from newsstand.training.duplicate_threshold import MAX_THRESHOLD
from newsstand.training.options import TrainingOptions
from newsstand.training.run import train

SETTINGS = Settings().with_overrides({"encoder": {"dimensions": 64, "epochs": 6}})


def train_on_simulated_articles(**config):
    newsroom = Newsroom(NewsroomConfig(end=1.8e9, **config))
    log = InteractionLog.from_events(newsroom.articles, [])
    result = train(log, SETTINGS, TrainingOptions())
    return newsroom, with_duplicate_threshold(
        result.generation, log.articles, result.encodings, SETTINGS, TrainingOptions()
    )


def test_threshold_detects_duplicates_published_after_training():
    newsroom, generation = train_on_simulated_articles()
    articles = newsroom.published(1.8e9, 1.8e9 + 86_400)
    catalogue = Catalogue(generation, SETTINGS.feed, CounterTable())
    catalogue.add(list(zip(articles, generation.encode_articles(articles), strict=True)))
    story_ids = [newsroom.story_of(article.id) for article in articles]

    page = PageBuilder(
        catalogue,
        len(articles),
        CosineDeduplicator(catalogue, generation.duplicate_threshold, []),
        {},
    )
    page.add_ranked(range(len(articles)), [0.0] * len(articles))

    true_positives = sum(
        story_ids[row] == story_ids[original] for row, original, _ in page.skipped.values()
    )
    assert true_positives >= 0.85 * len(page.skipped)
    assert true_positives >= 0.7 * (len(story_ids) - len(set(story_ids)))


def test_threshold_is_maximal_without_duplicates():
    _, generation = train_on_simulated_articles(retelling=0, articles_per_day=60)
    assert generation.duplicate_threshold == MAX_THRESHOLD
