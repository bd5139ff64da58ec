"""An API client and request factories for tests."""

import random
import secrets
import string
from collections import Counter
from contextlib import contextmanager
from urllib.parse import quote

from indexer.repositories.api_keys import create_key
from newsstand.settings import Settings
from tests.support.deployments import create_cluster_settings
from tests.support.serving import make_auth_header, run_pending_jobs
from tests.support.trained_dataset import get_events, populate_store


@contextmanager
def make_populated_settings(request, home_directory):
    """Yield the settings of a populated, trained store on the backend `request.param`."""
    if request.param == "sqlite":
        yield populate_store(Settings(home=str(home_directory))).settings
        return
    with create_cluster_settings(
        home_directory, request.getfixturevalue("opensearch_url")
    ) as settings:
        yield populate_store(settings).settings


def get_most_active_user(rank):
    """Return the id of the simulated user at `rank`, by descending read count."""
    read_counts = Counter(event.user_id for event in get_events() if event.is_read)
    return read_counts.most_common()[rank][0]


def make_unique_id(name):
    return f"{name}-{secrets.token_hex(4)}"


def make_article(id=None, **fields):
    """Return an article of random words. The default id is a URL with reserved characters."""
    id = id or f"https://news.example/{make_unique_id('a')}//é?x=1,2&y=%2F#top"
    rng = random.Random(id)
    words = ["".join(rng.choices(string.ascii_lowercase, k=7)) for _ in range(8)]
    return {"id": id, "title": " ".join(words)} | fields


def make_resource_path(kind, id):
    return f"/v1/{kind}/{quote(id, safe='')}"


def get_article_ids(response):
    return [item["id"] for item in response["items"] if item["type"] == "article"]


def assert_success(response):
    assert response.is_success, response.text
    return response.json() if response.content else None


class ApiClient:
    def __init__(self, client, container=None):
        self.client, self.container = client, container

    def get(self, path, **params):
        return assert_success(self.client.get(path, params=params))

    def post(self, path, body):
        return assert_success(self.client.post(path, json=body))

    def get_feed(self, **params):
        return self.get("/v1/feed", **params)

    def get_all_pages(self, **params):
        page = self.get_feed(**params)
        yield page
        while page["next_cursor"]:
            page = self.get_feed(**params, cursor=page["next_cursor"])
            yield page

    def publish(self, *articles):
        self.post("/v1/articles", list(articles))
        self.run_pending_jobs()
        return [article["id"] for article in articles]

    def publish_category(self, count, **fields):
        """Publish `count` articles in a new category. Return the category and their ids."""
        category = make_unique_id("section")
        return category, self.publish(
            *(make_article(category=category, **fields) for _ in range(count))
        )

    def send_event(self, type, user_id, article_id, **fields):
        event = {"type": type, "user_id": user_id, "article_id": article_id} | fields
        return self.post("/v1/events", event)

    def create_rule(self, action, **fields):
        return self.post("/v1/rules", {"action": action} | fields)

    def create_key(self, *scopes):
        return make_auth_header(create_key(self.container.store, "test", scopes))

    def get_served_lists(self, user_id):
        self.container.served_queue.flush()
        return list(self.container.store.served_lists.scan(user_id=user_id))

    def run_pending_jobs(self):
        if self.container:
            run_pending_jobs(self.container)
