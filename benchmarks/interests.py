"""Whether a feed follows its reader: `python -m benchmarks.interests DATA_DIRECTORY [SEED]`.

It imports, trains and serves with default settings. docs/evaluation.md describes the protocol.
"""

import json
import random
import sys
import tempfile
import time
import zlib
from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import combinations
from pathlib import Path
from statistics import fmean

import httpx
import pyarrow.parquet as pq
from more_itertools import chunked

from benchmarks.deployment import measure_command
from newsstand.settings import Settings
from newsstand.timestamps import DAY, HOUR, MINUTE
from tests.support.serving import run_server, wait_until

ARTICLE_COUNT, LIVE_COUNT, BACKGROUND_VIEW_COUNT = 12_000, 1500, 3000
USERS_PER_TOPIC = 10
NAMED_TOPICS = ("golf", "recipes", "icehockey_nhl", "markets")
SOURCE = "labelled"


class InterestsProtocol:
    """A sample of the topic-labelled articles. Newsstand never receives the labels."""

    def __init__(self, data_directory: Path, seed: int) -> None:
        self._data_directory, self._rng = data_directory, random.Random(seed)
        rows = pq.read_table(data_directory / "topics" / "articles.parquet").to_pylist()
        self._rows = self._rng.sample(rows, ARTICLE_COUNT)
        for row in self._rows:
            row["id"] = f"topic-{row['id']}"  # The MIND log has the same ids.
        self.topic_by_id = {row["id"]: row.pop("topic") for row in self._rows}
        ids = list(self.topic_by_id)
        self._live_ids, self._old_ids = ids[:LIVE_COUNT], defaultdict(list)
        for id in ids[LIVE_COUNT:]:
            self._old_ids[self.topic_by_id[id]].append(id)
        live_counts = Counter(map(self.topic_by_id.get, self._live_ids))
        niche_topics = sorted(topic for topic, count in live_counts.items() if 5 <= count <= 20)
        self.topic_sets = {
            "held-out topics": [topic for topic in niche_topics if zlib.crc32(topic.encode()) % 2],
            "tuning topics": [
                topic for topic in niche_topics if not zlib.crc32(topic.encode()) % 2
            ],
            ", ".join(NAMED_TOPICS): list(NAMED_TOPICS),
        }

    def train(self, settings: Settings, *, with_log: bool) -> None:
        """Import the articles, the newest first among the live ones, and train."""
        now, path = time.time(), settings.home_directory.with_suffix(".jsonl")
        with path.open("w") as file:
            for index, row in enumerate(self._rows):
                is_live = index < LIVE_COUNT
                age = 40 * HOUR * (index + 1) / LIVE_COUNT if is_live else (8 + index % 17) * DAY
                print(json.dumps(row | {"published_at": now - age, "source": SOURCE}), file=file)
        if with_log:
            measure_command(
                settings, "import", "mind", self._data_directory / "mind", "--shift-to-now"
            )
        measure_command(settings, "import", "articles", path)
        measure_command(settings, "train")

    def build_events(self) -> list[dict]:
        """Return the background views, and the test users', whose ids name their topics."""
        now, rng = time.time(), random.Random(0)
        popularity_order = sorted(range(LIVE_COUNT), key=lambda index: rng.random() * (index + 100))
        viewed_ids = rng.choices(
            [self._live_ids[index] for index in popularity_order],
            [1 / rank for rank in range(1, LIVE_COUNT + 1)],
            k=BACKGROUND_VIEW_COUNT,
        )
        views = [
            (f"other-{index}", id, now - rng.uniform(0, 10 * MINUTE))
            for index, id in enumerate(viewed_ids)
        ]
        users = {user for topics in self.topic_sets.values() for user in self._list_users(topics)}
        for read_count, topics, index in sorted(users):
            user_id = _format_user_id(read_count, topics, index)
            rng = random.Random(user_id)
            ids = [id for topic in topics for id in rng.sample(self._old_ids[topic], read_count)]
            rng.shuffle(ids)
            views += [(user_id, id, now - 4 * HOUR * step) for step, id in enumerate(ids, 1)]
        return [
            {"type": "view", "user_id": user_id, "article_id": id, "time": timestamp}
            for user_id, id, timestamp in views
        ]

    def measure(self, client: httpx.Client, **filters: str) -> Iterator[str]:
        """Yield a line of results for each set of topics, from feeds with these `filters`."""
        for name, topics in self.topic_sets.items():
            counts = defaultdict(list)
            for read_count, user_topics, index in self._list_users(topics):
                user_id = _format_user_id(read_count, user_topics, index)
                items = get_top_ten(client, user_id, **filters)
                served = Counter(self.topic_by_id.get(item["id"]) for item in items)
                counts[read_count].append(min(served[topic] for topic in user_topics))
            yield (
                f"{name} ({len(topics)}): {fmean(counts[3]):.2f} after 3 reads, "
                f"{fmean(counts[10]):.2f} after 10; both of two: {fmean(map(bool, counts[5])):.0%}"
            )

    def _list_users(self, topics: list[str]) -> list[tuple[int, tuple[str, ...], int]]:
        pairs = list(combinations(topics, 2))
        return [
            (read_count, (topic,), index)
            for read_count in (3, 10)
            for topic in topics
            for index in range(USERS_PER_TOPIC)
        ] + [(5, pair, index) for pair in pairs for index in range(60 // len(pairs) or 1)]


def get_top_ten(client: httpx.Client, user_id: str, **filters: str) -> list[dict]:
    response = client.get("/v1/feed", params={"user_id": user_id, "limit": 10, **filters})
    return response.raise_for_status().json()["items"]


def _format_user_id(read_count: int, topics: tuple[str, ...], index: int) -> str:
    return f"{'+'.join(topics)} {read_count} {index}"


def main(data_directory: Path, seed: int) -> None:
    protocol = InterestsProtocol(data_directory, seed)
    for with_log in False, True:
        with tempfile.TemporaryDirectory() as directory:
            settings = Settings(home=f"{directory}/home")
            protocol.train(settings, with_log=with_log)
            with run_server(settings) as server:
                for batch in chunked(protocol.build_events(), 1000):
                    server.client.post("/v1/events", json=batch).raise_for_status()
                _wait_until_processed(server.client, time.time())
                print("With the MIND log" if with_log else "With no log")
                print(*protocol.measure(server.client), sep="\n", flush=True)
                if with_log:  # The log's live articles have no topic label, so they never count.
                    print("With the MIND log, from the labelled articles only")
                    print(*protocol.measure(server.client, source=SOURCE), sep="\n", flush=True)


def _wait_until_processed(client: httpx.Client, timestamp: float) -> None:
    def is_processed() -> bool:
        lag = client.get("/metrics").text.partition("\nnewsstand_processing_lag_seconds ")[2]
        return bool(lag) and time.time() - float(lag.split()[0]) > timestamp + 1

    wait_until(is_processed, 300)
    time.sleep(5)  # The counters are published and polled once a second.


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]) if sys.argv[2:] else 0)
