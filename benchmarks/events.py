"""Event ingestion by file and HTTP, against raw inserts of the same rows and durability."""

import json
import random
import sqlite3
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import urlsplit

from more_itertools import chunked

from benchmarks.deployment import measure_command
from indexer.backends.sqlite.database import Database
from newsstand.settings import Settings
from newsstand.timestamps import format_time
from tests.support.serving import ADMIN_KEY, make_auth_header, run_server

IMPORT_EVENT_COUNT, POST_EVENT_COUNT = 300_000, 50_000
IMPORT_BATCH_SIZE, HTTP_BATCH_SIZE = 10_000, 100
ROUND_COUNT = 5


def measure_import() -> Iterator[str]:
    """Yield each round's result for `newsstand import events`."""
    return _run_rounds(import_views, IMPORT_BATCH_SIZE)


def measure_http() -> Iterator[str]:
    """Yield each round's result for one client posting while the background jobs run."""
    return _run_rounds(post_views, HTTP_BATCH_SIZE)


def _run_rounds(write_events: Callable[[Settings], float], batch_size: int) -> Iterator[str]:
    for _ in range(ROUND_COUNT):
        with tempfile.TemporaryDirectory() as temporary_directory:
            settings = Settings(home=f"{temporary_directory}/home")
            yield _compare_with_raw_inserts(settings, write_events(settings), batch_size)


def import_views(settings: Settings, event_count: int = IMPORT_EVENT_COUNT) -> float:
    """Return the seconds that the import command takes, including startup."""
    with tempfile.TemporaryDirectory() as temporary_directory:
        csv_path = Path(temporary_directory, "log.csv")
        rows = [",".join(view.values()) for view in make_view_events(event_count)]
        csv_path.write_text("\n".join(["type,user_id,article_id,time", *rows]))
        return measure_command(settings, "import", "events", csv_path).seconds


def post_views(settings: Settings) -> float:
    """Return the seconds to post `POST_EVENT_COUNT` events in batches."""
    bodies = [
        json.dumps(events).encode()
        for events in chunked(make_view_events(POST_EVENT_COUNT), HTTP_BATCH_SIZE)
    ]
    headers = make_auth_header(ADMIN_KEY) | {"Content-Type": "application/json"}
    # A minimal client, because its overhead is part of the measured time.
    with (
        run_server(settings) as server,
        closing(HTTPConnection(urlsplit(server.url).netloc)) as client,
    ):
        start_time = time.perf_counter()
        for body in bodies:
            client.request("POST", "/v1/events", body, headers)
            if json.load(client.getresponse()).get("accepted") != HTTP_BATCH_SIZE:
                raise RuntimeError(f"A batch was rejected:\n{server.output}")
        return time.perf_counter() - start_time


def make_view_events(event_count: int) -> list[dict[str, str]]:
    """Return `event_count` seeded view events, one per second, ending now."""
    randrange, start = random.Random(0).randrange, int(time.time()) - event_count
    return [
        {
            "type": "view",
            "user_id": f"u{randrange(50_000)}",
            "article_id": f"a{row // 200 + randrange(300)}",
            "time": format_time(start + row),
        }
        for row in range(event_count)
    ]


def _compare_with_raw_inserts(settings: Settings, seconds: float, batch_size: int) -> str:
    """Compare with raw inserts into the same indexed table, one durable commit per batch."""
    with closing(sqlite3.connect(settings.home_directory / "facts.db")) as source:
        rows = source.execute("SELECT * FROM events").fetchall()
    (settings.home_directory / "bare").mkdir()
    database = Database(settings.home_directory / "bare", "facts")
    insert = f"INSERT INTO events VALUES ({','.join('?' * len(rows[0]))})"
    start_time = time.perf_counter()
    for offset in range(0, len(rows), batch_size):
        database.execute_many(insert, rows[offset : offset + batch_size])
    baseline_rate = len(rows) / (time.perf_counter() - start_time)
    rate = len(rows) / seconds
    return f"{rate:,.0f}/s, raw inserts {baseline_rate:,.0f}/s, ratio {rate / baseline_rate:.2f}"
