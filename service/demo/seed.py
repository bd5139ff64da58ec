"""Seeds the demo with articles, events, a trained generation and a running experiment.

It runs in a subprocess, because a process that has run training must not fork server workers.
"""

import sys
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import click
import msgspec

from indexer.ingestion.batch_writer import ImportReport
from indexer.ingestion.feeds.importer import FeedImporter
from indexer.repositories.experiments import register_experiment
from indexer.repositories.identities import ingest_events
from indexer.repositories.model_registry import make_generation_id
from indexer.repositories.rules import create_rule
from newsstand.data.lifecycle import is_public
from newsstand.data.records import Event
from newsstand.data.requests import RankingPolicy
from newsstand.data.rules import RuleInput
from newsstand.errors import InvalidInputError, NewsstandError
from newsstand.experiments.assignment import ExperimentInput, get_paper_variants
from newsstand.settings import Settings
from newsstand.simulator import Newsroom, NewsroomConfig, TrafficSimulator
from newsstand.simulator.closed_loop import ClosedLoop
from newsstand.simulator.real_articles import RealArticleSource
from newsstand.timestamps import DAY
from newsstand.training.options import TrainingOptions
from newsstand.training.run import train
from service.container import ServiceContainer
from service.serving.feed_table import print_feed
from service.serving.queries import FeedQuery
from workers.context import AppContext
from workers.jobs.activate import publish_generation

_USER_COUNT, _LOG_DAYS = 400, 11
_ARTICLES_PER_DAY = 300  # Enough for any single category to fill a page with fresh articles.
_EXPERIMENT_TIME_FRACTION = 0.28
_PINNED_ARTICLE_COUNT = 3
_SAMPLE_USER_COUNT, _SAMPLE_FEED_LENGTH = 40, 8
_MIN_LOG_DAYS, _REAL_FEED_VISITS_PER_USER = 0.25, 8


def seed_demo_data(settings: Settings, feed: str | None) -> None:
    """Populate the store, with articles from `feed` if given, and print two sample feeds."""
    context = AppContext(settings)
    config, loop = _import_real_articles(context, feed) if feed else _simulate_articles(context)
    experiment_start = config.end - _EXPERIMENT_TIME_FRACTION * (config.end - config.start)
    loop.run_logging_policy(experiment_start)

    click.echo(f"Training on {len(loop.events):,} events of {config.readers} simulated users")
    log = loop.build_log()
    if feed:  # A feed has few articles, so train the encoder on all of them.
        log = replace(log, articles=list(context.store.articles.scan()))
    training_result = train(log, settings, TrainingOptions())
    generation = replace(training_result.generation, id=make_generation_id())

    click.echo("Running an experiment on them: the default against the paper's bag-of-words model")
    experiment = ExperimentInput("simulated-default-vs-bow", get_paper_variants(50)).to_record(
        experiment_start, seed=0
    )
    loop.activate(generation, settings.feed)
    loop.serve(
        config.end,
        lambda user_id: (experiment.get_variant(user_id) or experiment.variants[0]).policy,
    )

    ingest_events(context.store, loop.events)
    context.store.served_lists.add_many(loop.served_lists)
    publish_generation(context, training_result, generation_id=generation.id)
    register_experiment(context.store, experiment)

    container = ServiceContainer(settings)
    container.cache.update()
    _print_sample_feeds(container, loop.events)
    for item in container.recommendations.get_feed(
        FeedQuery(limit=_PINNED_ARTICLE_COUNT, policy=RankingPolicy())
    ).articles:
        create_rule(context.store, RuleInput("top", item.id), "the demo")


def _simulate_articles(context: AppContext) -> tuple[NewsroomConfig, ClosedLoop]:
    click.echo("Simulating a newsroom. All articles and users are synthetic.")
    # Without order effects: a transition such as sport to cookery would look like an error.
    config = NewsroomConfig(
        readers=_USER_COUNT, days=_LOG_DAYS, articles_per_day=_ARTICLES_PER_DAY, order_effects=0
    )
    newsroom = Newsroom(config)
    context.store.articles.put_many(newsroom.articles)
    return config, ClosedLoop(newsroom.articles, newsroom.audience())


def _import_real_articles(context: AppContext, feed: str) -> tuple[NewsroomConfig, ClosedLoop]:
    importer = FeedImporter(context.store, context.settings.poll, ImportReport(), shift_to_now=True)
    importer.import_source(feed)
    now = time.time()
    articles = [article for article in context.store.articles.scan() if is_public(article, now)]
    if not articles:
        raise InvalidInputError("--feed: it contains no articles; give an RSS, Atom or JSON Feed")
    click.echo(f"Read {len(articles):,} real headlines. The users are simulated.")
    # The log starts when a third of the articles have been published.
    days = min(
        max((now - articles[len(articles) // 3].effective_published_at) / DAY, _MIN_LOG_DAYS),
        _LOG_DAYS,
    )
    visits_per_day = min(_REAL_FEED_VISITS_PER_USER / days, 24)
    config = NewsroomConfig(readers=_USER_COUNT, days=days, visits_per_day=visits_per_day)
    return config, ClosedLoop(
        articles, TrafficSimulator(config, RealArticleSource(config, articles))
    )


def _print_sample_feeds(container: ServiceContainer, events: Sequence[Event]) -> None:
    """Print the sampled feed with the most skipped duplicates, and the one it overlaps least."""
    read_counts = Counter(event.user_id for event in events if event.is_read).most_common()
    user_ids = [
        user_id for user_id, _ in read_counts[len(read_counts) // 4 :][:_SAMPLE_USER_COUNT]
    ] or ["a-new-reader"]
    feeds = {
        user_id: container.recommendations.get_feed(
            FeedQuery(
                user_id,
                _SAMPLE_FEED_LENGTH,
                explain=True,
                policy=RankingPolicy(),
                is_paginated=False,
            )
        )
        for user_id in user_ids
    }
    first_user_id = max(
        feeds,
        key=lambda user_id: sum(
            item.reason == "duplicate" for item in feeds[user_id].skipped or ()
        ),
    )
    first_article_ids = {item.id for item in feeds[first_user_id].articles}
    second_user_id = min(
        feeds,
        key=lambda user_id: sum(item.id in first_article_ids for item in feeds[user_id].articles),
    )
    click.echo()
    for user_id in dict.fromkeys((first_user_id, second_user_id)):
        print_feed(user_id, feeds[user_id], container.store)


if __name__ == "__main__":
    try:
        seed_demo_data(
            *msgspec.json.decode(sys.stdin.buffer.read(), type=tuple[Settings, str | None])
        )
    except (NewsstandError, OSError) as error:
        sys.exit(f"Error: {error}")
    except KeyboardInterrupt:
        sys.exit(1)
