"""The quality figures of docs/evaluation.md that `newsstand evaluate` does not report.

python -m benchmarks.quality DATA_DIRECTORY [stories|japanese|findings ...]
"""

import csv
import sys
import tarfile
from collections.abc import Iterator, Sequence
from datetime import datetime
from pathlib import Path

import numpy as np
from msgspec import structs

from newsstand.catalogue import CandidatePool, Catalogue, EncodingTable
from newsstand.counters.aggregator import CounterAggregator
from newsstand.data.interaction_log import InteractionLog
from newsstand.data.records import Article, Event
from newsstand.data.requests import FeedRequest
from newsstand.evaluation.run import evaluate
from newsstand.evaluation.split import TrainTestSplit
from newsstand.metrics.statistics import compute_ci_half_width
from newsstand.models.generation import Generation
from newsstand.pipeline.feed import Feed, build_feed
from newsstand.settings import Settings
from newsstand.simulator import Newsroom, NewsroomConfig
from newsstand.stories.clusterer import link_stories
from newsstand.training.options import TrainingOptions
from newsstand.training.run import train
from newsstand.users.context import UserContext
from newsstand.users.state import UserState, apply_events

USER_COUNT, VIEWS_PER_USER, PAGE_SIZE = 200, 5, 20


def measure_deduplication(data_directory: Path) -> Iterator[str]:
    """Yield de-duplication quality against the UCI News Aggregator's `STORY` labels.

    Training never receives the labels.
    """
    path = data_directory / "stories" / "uci-news-aggregator.csv"
    with path.open(encoding="utf-8", newline="") as file:
        rows = sorted(csv.DictReader(file), key=lambda row: int(row["TIMESTAMP"]))
    story_by_id = {row["ID"]: row["STORY"] for row in rows}
    articles = [
        Article(
            row["ID"],
            row["TITLE"],
            category=row["CATEGORY"],
            source=row["PUBLISHER"],
            published_at=int(row["TIMESTAMP"]) / 1000,
        )
        for row in rows
    ]
    early_stories = {story_by_id[article.id] for article in articles[: len(articles) // 2]}
    early_articles = [article for article in articles if story_by_id[article.id] in early_stories]
    late_articles = [
        article for article in articles if story_by_id[article.id] not in early_stories
    ]
    titles_only = [Article(article.id, article.title, published_at=1e9) for article in articles]
    cases = {
        "all in training": (articles, articles),
        "after training": (early_articles, late_articles),
        "titles only": (titles_only, titles_only),
    }
    for case, (train_articles, test_articles) in cases.items():
        generation = _train_generation(train_articles)
        stories = [story_by_id[article.id] for article in test_articles]
        feeds = _build_feeds(generation, test_articles)
        story_count = np.mean([len({stories[item.row] for item in feed.items}) for feed in feeds])
        precision = np.mean(
            [
                stories[row] == stories[original]
                for feed in feeds
                for row, original, reason in feed.skipped
                if reason != "similar"
            ]
        )
        yield (
            f"{case} ({len(set(stories))} stories): "
            f"{story_count:.1f} stories in {PAGE_SIZE}, precision of skips {precision:.1%}"
        )


def measure_japanese(data_directory: Path) -> Iterator[str]:
    """Yield the duplicate rate and the triplet term's effect on the livedoor corpus."""
    articles = []
    with tarfile.open(data_directory / "japanese" / "livedoor.tar.xz") as archive:
        for member in archive:
            if member.isfile() and member.name.count("/") == 2 and "LICENSE" not in member.name:
                url, date, title, body = archive.extractfile(member).read().decode().split("\n", 3)
                articles.append(
                    Article(
                        url,
                        title,
                        body=body,
                        category=member.name.split("/")[1],
                        published_at=datetime.fromisoformat(date).timestamp(),
                    )
                )
    articles.sort(key=lambda article: article.effective_published_at)

    live_articles = [structs.replace(article, published_at=1e9) for article in articles]
    generation = _train_generation(live_articles)
    duplicate_count = sum(len(feed.skipped) for feed in _build_feeds(generation, live_articles))
    fraction = duplicate_count / (duplicate_count + PAGE_SIZE * USER_COUNT)
    yield f"all live at once: {fraction:.1%} skipped"

    test_articles = articles[::5]
    train_articles = [article for index, article in enumerate(articles) if index % 5]
    categories = np.array([article.category for article in test_articles])
    for weight in 0, Settings().encoder.triplet_weight:
        # With `labels` on, the category would leak into the encoder's input.
        generation = _train_generation(train_articles, triplet_weight=weight, labels=False)
        catalogue = _build_catalogue(generation, test_articles)
        unit_vectors = catalogue.get_unit_vectors(np.arange(len(test_articles)))
        neighbours = np.argsort(-(unit_vectors @ unit_vectors.T), axis=1)[:, 1:11]
        precisions = (categories[neighbours] == categories[:, None]).mean(axis=1)
        margin = compute_ci_half_width(np.random.default_rng(0).permutation(precisions))
        yield f"α = {weight}: {precisions.mean():.1%} ± {margin:.1%} category precision@10"


def measure_paper_results(_: Path | None = None) -> Iterator[str]:
    """Yield each user model's list AUC on a simulated log."""
    for name, auc in compute_simulated_aucs().items():
        yield f"{name}: AUC {auc.mean:.3f} ± {auc.margin:.3f}"


def compute_simulated_aucs(
    user_count: int = 4000, articles_per_day: int = 600, dimensions: int = 256
) -> dict:
    """Return list AUC by user model. `encoder.labels` is off, as the tags would leak the topics."""
    config = NewsroomConfig(readers=user_count, articles_per_day=articles_per_day, end=1.8e9)
    dataset = Newsroom(config).dataset()
    settings = Settings().with_overrides(
        {"encoder": {"labels": False, "dimensions": dimensions}, "blend": {"probe_lists": 1}}
    )
    model_names = ["bow-ave", "average", "lstm", "gru"]
    rankers = evaluate(
        TrainTestSplit.from_dataset(dataset), "simulated", model_names, settings, TrainingOptions()
    ).rankers
    return {name: rankers[name].paper["AUC"] for name in model_names}


def _train_generation(articles: Sequence[Article], **encoder_settings: object) -> Generation:
    return train(
        InteractionLog.from_events(articles, []),
        Settings().with_overrides({"encoder": encoder_settings}),
        TrainingOptions(),
    ).generation


def _build_catalogue(generation: Generation, articles: Sequence[Article]) -> Catalogue:
    catalogue = Catalogue(generation, Settings().feed, CounterAggregator())
    catalogue.add(
        list(zip(link_stories(articles), generation.encode_articles(articles), strict=True))
    )
    return catalogue


def _build_feeds(generation: Generation, articles: Sequence[Article]) -> list[Feed]:
    """Return the feeds of `USER_COUNT` users who each viewed `VIEWS_PER_USER` random articles."""
    catalogue, rng = _build_catalogue(generation, articles), np.random.default_rng(0)
    now, users = max(article.effective_published_at for article in articles) + 60, []
    for user_id in map(str, range(USER_COUNT)):
        viewed = [articles[row] for row in rng.choice(len(articles), VIEWS_PER_USER, False)]
        views = [
            Event(article.id, "view", user_id, now - 10 + index, (article.id,))
            for index, article in enumerate(viewed)
        ]
        state = UserState()
        apply_events(
            generation,
            [(state, views)],
            {article.id: article for article in viewed},
            EncodingTable(generation, viewed),
        )
        catalogue.counters.add_events(views)
        users.append(UserContext(generation, state))
    pool = CandidatePool.from_catalogue(catalogue, now)
    return [
        build_feed(pool, user, FeedRequest(now, PAGE_SIZE, str(index)))
        for index, user in enumerate(users)
    ]


BENCHMARKS = {
    "stories": measure_deduplication,
    "japanese": measure_japanese,
    "findings": measure_paper_results,
}

if __name__ == "__main__":
    for name in sys.argv[2:] or BENCHMARKS:
        for line in BENCHMARKS[name](Path(sys.argv[1])):
            print(f"{name}: {line}", flush=True)
