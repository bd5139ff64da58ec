"""Whether a feed repeats or hides news: `python -m benchmarks.stories DATA_DIRECTORY [SEED]`.

It imports, trains and serves with default settings. docs/evaluation.md describes the protocol.
`python -m benchmarks.stories cost` times the clustering instead.
"""

import csv
import json
import random
import sys
import tempfile
import time
import zlib
from collections.abc import Iterator
from itertools import count, islice
from operator import itemgetter
from pathlib import Path
from statistics import fmean

import httpx
from more_itertools import consume, map_reduce

from benchmarks.deployment import measure_command
from newsstand.settings import Settings
from newsstand.simulator import Newsroom, NewsroomConfig
from newsstand.stories.clusterer import link_stories
from newsstand.timestamps import DAY, HOUR, MINUTE
from tests.support.serving import run_server, wait_until
from tests.support.story_cases import DEVELOPMENTS, SERIES

TRAINING_TITLE_COUNT, TIMED_ARTICLE_COUNT = 3000, 5000
STORIES_PER_PAGE, ARTICLES_PER_STORY = 10, 12


def is_held_out(name: str) -> bool:
    """Return whether a headline or story is in the half that no parameter was chosen on."""
    return zlib.crc32(name.encode()) % 2 == 1


class StoriesProtocol:
    """Publishes each group of articles under its own category, and reads that category's page."""

    def __init__(self, client: httpx.Client, data_directory: Path, seed: int) -> None:
        self._client, self._directory = client, data_directory / "stories"
        self._rng, self._numbers = random.Random(seed), count()

    def measure_pairs(self) -> Iterator[str]:
        lines = (self._directory / "sts-headlines.tsv").read_text("utf-8").splitlines()
        pairs = [line.split("\t") for line in lines]
        pairs = [
            (float(rating), first, second)
            for rating, first, second in pairs
            if is_held_out(first) and not 1 < float(rating) < 4
        ]
        categories = self._publish(
            [
                [
                    {"title": first, "source": "Wire A", "age": age + 5 * MINUTE},
                    {"title": second, "source": "Wire B", "age": age},
                ]
                for _, first, second in pairs
                for age in [self._rng.uniform(MINUTE, 20 * HOUR)]
            ]
        )
        sizes = [len(self._get_page(category)) for category in categories]
        for label, is_similar, expected_size in (
            ("4 or more, one", True, 1),
            ("1 or less, both", False, 2),
        ):
            results = [
                size == expected_size
                for size, (rating, _, _) in zip(sizes, pairs, strict=True)
                if (rating >= 4) == is_similar
            ]
            yield f"{len(results)} pairs rated {label} served: {fmean(results):.1%}"

    def measure_developments(self) -> Iterator[str]:
        categories = self._publish(
            [
                [
                    {"title": report, "source": "Local", "age": self._rng.uniform(0.2, 20) * HOUR},
                    {"title": development, "source": "Local", "age": MINUTE},
                ]
                for report, development in DEVELOPMENTS
            ]
        )
        served, marked = [], []
        for category in categories:
            view = {"type": "view", "user_id": category, "article_id": f"{category}/0"}
            self._client.post("/v1/events", json=view).raise_for_status()
            pages = self._get_page(category), self._get_page(category, user_id=category)
            served += [any(item["id"] == f"{category}/1" for item in page) for page in pages]
            marked.append(any(item.get("update") for item in pages[1]))
        yield (
            f"{len(categories)} developments served: {fmean(served):.1%}; "
            f"marked as updates: {fmean(marked):.1%}"
        )

    def measure_series(self) -> Iterator[str]:
        groups = [
            [
                {"title": title, "summary": summary, "source": "Local", "age": HOUR - index}
                for index, (title, summary) in enumerate(series)
            ]
            for series in SERIES.values()
        ]
        fractions = [
            len(self._get_page(category)) / min(len(group), 10)
            for category, group in zip(self._publish(groups), groups, strict=True)
        ]
        yield f"{len(groups)} series, fraction served: {fmean(fractions):.1%}"

    def measure_wire_stories(self) -> Iterator[str]:
        with (self._directory / "uci-news-aggregator.csv").open(encoding="utf-8") as file:
            rows_by_story = map_reduce(csv.DictReader(file), itemgetter("STORY"))
        stories = [
            rows
            for story, rows in rows_by_story.items()
            if is_held_out(story) and len(rows) >= ARTICLES_PER_STORY
        ]
        self._rng.shuffle(stories)
        groups = [
            [
                row
                for rows in stories[end - STORIES_PER_PAGE : end]
                for row in self._rng.sample(rows, ARTICLES_PER_STORY)
            ]
            for end in range(STORIES_PER_PAGE, len(stories) + 1, STORIES_PER_PAGE)
        ]
        categories = self._publish(
            [
                [
                    {
                        "title": row["TITLE"],
                        "source": row["PUBLISHER"],
                        "age": self._rng.uniform(MINUTE, 6 * HOUR),
                    }
                    for row in rows
                ]
                for rows in groups
            ]
        )
        counts = [
            len({rows[int(item["id"].split("/")[1])]["STORY"] for item in page})
            for category, rows in zip(categories, groups, strict=True)
            for page in [self._get_page(category)]
        ]
        yield f"distinct stories in ten: {fmean(counts):.1f}, from {counts}"

    def _publish(self, groups: list[list[dict]]) -> list[str]:
        """Publish the articles, oldest first, and return each group's category."""
        categories, now = [f"group-{next(self._numbers)}" for _ in groups], time.time()
        articles = [
            {"id": f"{category}/{index}", "category": category}
            | {name: value for name, value in fields.items() if name != "age"}
            | {"published_at": now - fields["age"]}
            for category, group in zip(categories, groups, strict=True)
            for index, fields in enumerate(group)
        ]
        articles.sort(key=itemgetter("published_at"))
        # Articles are linked in order, so all are done when a final pair is.
        marker = f"marker-{next(self._numbers)}"
        articles += [
            {"id": f"{marker}/{source}", "title": f"{marker} a1 b2 c3{suffix}", "source": source}
            | {"category": marker}
            for source, suffix in (("A", ""), ("B", "!"))
        ]
        self._client.post("/v1/articles", json=articles).raise_for_status()
        time.sleep(2)  # Until then, the marker's page has one item only if one is missing.
        wait_until(lambda: len(self._get_page(marker)) == 1, 120)
        time.sleep(2)  # Every serving process polls the store.
        return categories

    def _get_page(self, category: str, **parameters: str) -> list[dict]:
        parameters = {"user_id": "new", "category": category, "limit": "10"} | parameters
        return self._client.get("/v1/feed", params=parameters).raise_for_status().json()["items"]


def measure_linking_cost() -> Iterator[str]:
    """Yield the CPU time that linking one simulated article takes, at two pool sizes."""
    for live_count in 30_000, 300_000:
        newsroom = Newsroom(NewsroomConfig(days=1, articles_per_day=live_count // 2))
        linked = link_stories(newsroom.articles)
        consume(linked, len(newsroom.articles) - TIMED_ARTICLE_COUNT)
        start_time = time.process_time()
        consume(linked)
        milliseconds = 1000 * (time.process_time() - start_time) / TIMED_ARTICLE_COUNT
        yield f"{len(newsroom.articles):,} live articles: {milliseconds:.2f} ms an article"


def train_on_mind_titles(settings: Settings, data_directory: Path) -> None:
    path, now = settings.home_directory.with_suffix(".jsonl"), time.time()
    with (data_directory / "mind" / "train" / "news.tsv").open(encoding="utf-8") as file:
        rows = [line.split("\t") for line in islice(file, TRAINING_TITLE_COUNT)]
    articles = [
        {"id": id, "category": category, "title": title, "published_at": now - DAY - 100 * index}
        for index, (id, category, _, title, *_) in enumerate(rows)
    ]
    path.write_text("\n".join(map(json.dumps, articles)))
    measure_command(settings, "import", "articles", path)
    measure_command(settings, "train")


def main(data_directory: Path, seed: int) -> None:
    with tempfile.TemporaryDirectory() as directory:
        settings = Settings(home=f"{directory}/home")
        train_on_mind_titles(settings, data_directory)
        with run_server(settings) as server:
            protocol = StoriesProtocol(server.client, data_directory, seed)
            for measure in (
                protocol.measure_pairs,
                protocol.measure_developments,
                protocol.measure_series,
                protocol.measure_wire_stories,
            ):
                print(*measure(), sep="\n", flush=True)


if __name__ == "__main__":
    if sys.argv[1] == "cost":
        print(*measure_linking_cost(), sep="\n")
    else:
        main(Path(sys.argv[1]), int(sys.argv[2]) if sys.argv[2:] else 0)
