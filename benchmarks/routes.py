"""The routes that return articles, other than the default feed."""

import json
import random
from collections.abc import Iterator
from statistics import median

from more_itertools import chunked

from benchmarks.load import run_wrk
from benchmarks.sample import Sample
from tests.support.serving import RunningServer, wait_until


def measure_routes(server: RunningServer, sample: Sample) -> Iterator[str]:
    """Yield each route's throughput and latency, after a one-second warm-up."""
    rng, user_ids, article_ids = random.Random(0), sample.user_ids[:2000], sample.article_ids
    category = sample.snapshot.catalogue.articles[0].category
    first_feed_seconds: dict[str, float] = {}  # By interest, whose matches are then cached.

    def get_second_page_path(user_id: str) -> str:
        cursor = server.client.get("/v1/feed", params={"user_id": user_id}).json()["next_cursor"]
        return f"/v1/feed?user_id={user_id}&cursor={cursor}"

    def get_preferring_user_path(index: int) -> str:
        articles = rng.sample(sample.snapshot.catalogue.articles, 3)
        preferences = {
            "follow": [f"source:{articles[0].source}"],
            "mute": [f"tag:{articles[1].tags[0]}"],
            "interests": [articles[2].tags[0]],
        }
        path = f"/v1/users/preferring-{index}/preferences"
        server.client.put(path, json=preferences).raise_for_status()
        feed_path = f"/v1/feed?user_id=preferring-{index}"
        response = server.client.get(feed_path).raise_for_status()
        first_feed_seconds.setdefault(articles[2].tags[0], response.elapsed.total_seconds())
        return feed_path

    def make_page_request(user_id: str) -> str:
        modules = [
            {"name": "for-you", "type": "feed", "limit": 10},
            {"name": "section", "type": "latest", "limit": 5, "filter": [f"category:{category}"]},
            {"name": "most-read", "type": "trending", "limit": 5},
        ]
        return f"/v1/page {json.dumps({'user_id': user_id, 'modules': modules})}"

    def make_newsletter_request(batch: list[str]) -> str:
        # With one send_id, every repeat is a retry, and so does the same work.
        body = {"user_ids": batch, "limit": 10, "exclude_sent": True, "send_id": "benchmark"}
        return f"/v1/feeds {json.dumps(body)}"

    routes = {
        "feed, new user": [f"/v1/feed?user_id=new-{id}" for id in user_ids],
        "feed, one category": [f"/v1/feed?user_id={id}&category={category}" for id in user_ids],
        "feed, two selectors": [
            f"/v1/feed?user_id={id}&filter=category:{category}&filter=-paywall:true"
            for id in user_ids
        ],
        "feed, with preferences": [get_preferring_user_path(index) for index in range(300)],
        "preferences": [f"/v1/users/preferring-{index}/preferences" for index in range(300)],
        "feed, second page": [get_second_page_path(id) for id in user_ids[:300]],
        "feed, no consent": [
            f"/v1/feed?recent={rng.choice(article_ids)}&recent={rng.choice(article_ids)}"
            for _ in user_ids
        ],
        "feed, explained": [f"/v1/feed?user_id={id}&explain=true" for id in user_ids],
        "rank 20": [
            f"/v1/rank {json.dumps({'user_id': id, 'article_ids': rng.sample(article_ids, 20)})}"
            for id in user_ids
        ],
        "rank 200": [
            f"/v1/rank {json.dumps({'user_id': id, 'article_ids': rng.sample(article_ids, 200)})}"
            for id in user_ids
        ],
        "related": [f"/v1/related?article_id={id}" for id in rng.sample(article_ids, 2000)],
        "related, for a user": [
            f"/v1/related?article_id={rng.choice(article_ids)}&user_id={id}" for id in user_ids
        ],
        "related, with the archive": [
            f"/v1/related?article_id={id}&max_age_hours=100000"
            for id in rng.sample(article_ids, 2000)
        ],
        "trending": ["/v1/trending"],
        "page of three modules": [make_page_request(id) for id in user_ids],
        "newsletter, 50 users": [make_newsletter_request(batch) for batch in chunked(user_ids, 50)],
    }
    yield f"first feed with a new interest: {1000 * median(first_feed_seconds.values()):.1f} ms"
    for name, requests in routes.items():
        run_wrk(server.url, requests, 1)
        yield f"{name}: {run_wrk(server.url, requests, 2)}"

    # Last, since its first request starts a scan of the event log in the background.
    report_path = "/v1/surfaces?days=1"
    wait_until(lambda: server.client.get(report_path).status_code == 200, 900)
    yield f"surface report, cached: {run_wrk(server.url, [report_path], 2)}"
